"""Models: their files, their description, and the one decoder that runs them.

Only `decoder`, `foreign`, `glue`, `rope` and `weights` import torch.
"""
