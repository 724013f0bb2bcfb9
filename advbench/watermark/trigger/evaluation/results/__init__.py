"""One `build_result` per task."""
