"""Controllers computed from data."""
