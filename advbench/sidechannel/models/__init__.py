"""Leakage models, the parameters of an MLP, and the activation classifier."""
