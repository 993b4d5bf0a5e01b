"""Environment validation: probes, snapshots and rules. It never imports torch."""
