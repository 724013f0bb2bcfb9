"""Black-box attacks on any `ImageWatermark`."""
