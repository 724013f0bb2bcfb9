"""The records, metrics, figures and results of the side-channel experiments."""
