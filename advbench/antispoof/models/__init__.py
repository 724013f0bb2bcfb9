"""The Deep Tree Network, and its adapter for adversarial attacks."""
