"""One device's step: loading, inputs, graphs and the sampler."""
