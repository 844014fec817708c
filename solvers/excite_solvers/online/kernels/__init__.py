"""What runs at every tick, compiled by Numba. ``ticks`` holds the entry points."""
