"""Reads shell scripts as far as that can be done without running anything."""
