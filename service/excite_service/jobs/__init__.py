"""Datasets and batch jobs. The server only keeps their records; child processes do all the heavy work."""
