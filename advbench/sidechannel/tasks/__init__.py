"""The entry points of the side-channel experiments."""
