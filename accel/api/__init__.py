"""The classes and functions that `accel` exports."""
