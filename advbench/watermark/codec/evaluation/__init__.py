"""Detection records, and the metrics, figures and results that are computed from them."""
