"""A decoder that is none of our families: transformers' forward, with our kernels in it.

`survey` learns what the forward does without any weights, and `layout` lists that as ops for the
planner. `model` loads it as a `Model`. Only `layout` is free of torch.
"""
