"""The `accel` command. Each command's module parses, calls the library and prints."""
