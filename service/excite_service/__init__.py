"""The Excite server and command line."""
