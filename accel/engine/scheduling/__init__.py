"""Requests, the scheduler and the cache's bookkeeping. It never imports torch."""
