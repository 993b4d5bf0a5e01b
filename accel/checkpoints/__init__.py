"""Reads the checkpoints that people have, and writes Accel's own.

Configs and headers are read without torch, so that a launch can be planned before it is imported.
"""
