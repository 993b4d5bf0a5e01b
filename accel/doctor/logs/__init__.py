"""Finds the root cause in a failure log. Importing it does not import torch."""
