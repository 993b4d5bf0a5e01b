"""The diagnosis of a launch: this machine or a snapshot, a launch script, a failure log."""
