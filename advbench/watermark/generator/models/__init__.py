"""DDPM and EDM models behind one interface, with their loading and sampling."""
