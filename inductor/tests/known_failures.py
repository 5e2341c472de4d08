"""The OpInfo entries that do not compile to eager mode's results. Each is a strict expected failure."""

KNOWN_FAILURES = {}
