"""Ranks: where they are, how they meet and what passes between them. It knows of no model."""
