"""Watermark removal attacks that are specific to text-to-image models."""
