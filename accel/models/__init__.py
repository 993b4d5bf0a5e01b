"""Models: their files, their description, and the one decoder that runs them.

Only `decoder`, `glue`, `rope` and `weights` import torch.
"""
