"""The codec, its key, and the embedding and detection of a watermark."""
