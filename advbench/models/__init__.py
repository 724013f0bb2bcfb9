"""Adapters that load users' classifiers, for all suites."""
