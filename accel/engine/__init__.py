"""Continuous batching over a paged KV cache. Only `runner` imports torch."""
