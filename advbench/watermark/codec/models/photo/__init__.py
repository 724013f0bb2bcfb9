"""The watermark for photos."""
