"""Watermark detection and image quality on generated samples, and the results of each task."""
