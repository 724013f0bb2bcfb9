"""Devices, precision, seeding, threads and ranks."""
