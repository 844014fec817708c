"""The Excite SDK."""
