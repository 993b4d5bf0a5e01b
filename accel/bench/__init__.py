"""`accel bench`: the engine's speed, and the ceiling that memory sets on it."""
