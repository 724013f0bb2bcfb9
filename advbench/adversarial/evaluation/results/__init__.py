"""One `build_result` per task, and the parts that they share."""
