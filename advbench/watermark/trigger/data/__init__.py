"""Triggers, target images, prompts and suspect images."""
