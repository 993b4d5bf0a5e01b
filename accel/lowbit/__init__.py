"""Weight formats and their quantizers."""
