"""The training of the activation classifier."""
