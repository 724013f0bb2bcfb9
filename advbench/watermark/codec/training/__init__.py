"""The training config and the Lightning module of the codec."""
