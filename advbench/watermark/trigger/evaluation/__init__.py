"""Calibration, verification, fidelity metrics, and the result of each task."""
