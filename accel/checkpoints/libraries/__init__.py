"""Reads each library's section of a config into a `Scheme`, without torch."""
