"""The conformance kit: one list of checks, behind `accel conform` and `pytest --accel-device`.

Listing the checks imports no torch; running them does.
"""
