"""What a launch needs, worked out from the config alone. It never imports torch."""
