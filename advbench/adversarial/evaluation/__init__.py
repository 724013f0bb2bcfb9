"""Run an attack over a dataset, and turn its per-sample records into a result."""
