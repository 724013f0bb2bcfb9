"""Simulated devices, which produce traces with a known secret."""
