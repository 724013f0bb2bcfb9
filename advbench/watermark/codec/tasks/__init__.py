"""The entry points of the watermark_* experiments."""
