"""Trace sets: file formats, simulators, alignment and splits."""
