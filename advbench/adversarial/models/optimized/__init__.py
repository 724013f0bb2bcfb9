"""Optimized copies of a model, which compute input gradients faster."""
