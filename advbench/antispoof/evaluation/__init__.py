"""Per-file records, ISO/IEC 30107-3 metrics, figures and results."""
