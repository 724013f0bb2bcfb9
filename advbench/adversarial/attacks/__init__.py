"""Lp-bounded attacks: gradient attacks built from parts, Square Attack, and their ensemble."""
