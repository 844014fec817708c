"""The mathematics of Excite. It knows nothing of HTTP, storage or files."""
