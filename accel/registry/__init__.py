"""Loads plugins, picks the device and picks kernels. Importing it does not import torch."""
