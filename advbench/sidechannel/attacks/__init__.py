"""Correlation power analysis (CPA) of an AES key and of the parameters of an MLP."""
