"""One module for each API: from its request to a `Job`, and from a reply's events to its JSON."""
