"""Watermark removal attacks that train a generator."""
