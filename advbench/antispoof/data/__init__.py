"""Labeled face crops from images and videos, their splits, and simulated spoofs."""
