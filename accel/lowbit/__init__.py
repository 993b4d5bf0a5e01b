"""Weight formats, their quantizers and checkpoint readers."""
