"""Image datasets, and the detection of their layout on disk."""
