"""One entry point per experiment."""
