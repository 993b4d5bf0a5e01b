"""The parts of Accel, each alone, for transformers, plain torch and serving frameworks."""
