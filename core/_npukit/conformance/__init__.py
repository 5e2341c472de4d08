"""Runs the conformance suite, whose checks are C++, in processes that a driver may crash."""
