"""Image watermarking: an encoder-decoder pair (the codec), secret keys and detection tests."""
