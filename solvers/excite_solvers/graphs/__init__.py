"""The topology of networks of signals."""
