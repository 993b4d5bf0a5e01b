"""Checks that a backend's author or a card's owner can run."""
