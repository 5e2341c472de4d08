"""The helpers that tests in the original's style use."""
