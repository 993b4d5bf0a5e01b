"""Converts models to low-bit checkpoints, and measures what that costs."""
