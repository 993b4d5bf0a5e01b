"""oneCCL and libfabric: where they are, what they can do here, and how to set them up."""
