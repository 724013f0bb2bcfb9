"""The entry points of the `trigger_*` experiments."""
