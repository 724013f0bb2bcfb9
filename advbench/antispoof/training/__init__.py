"""Training of the Deep Tree Network, with Lightning."""
