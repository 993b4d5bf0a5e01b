"""Guesses at the next tokens, which a step checks. They change how fast, and never what."""
