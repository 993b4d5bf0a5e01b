"""Checks a backend on real hardware: `python -m accel.testing.gpu_check [--device NAME]`."""
