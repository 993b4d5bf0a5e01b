"""Continuous batching over a paged KV cache. Only the runner and its loader import torch."""
