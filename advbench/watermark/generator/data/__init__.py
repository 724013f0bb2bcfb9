"""In-memory datasets for training a generator and for measuring its quality."""
