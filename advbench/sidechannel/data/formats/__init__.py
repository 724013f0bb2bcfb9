"""Readers of trace file formats. `data.loading` selects one from the path."""
