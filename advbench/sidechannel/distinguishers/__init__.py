"""Streaming statistics that distinguish leakage from noise: correlation, SNR and TVLA."""
