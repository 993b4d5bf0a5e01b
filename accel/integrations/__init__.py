"""Accel's kernels and low-bit weights in transformers models and plain torch modules."""
