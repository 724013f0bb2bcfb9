"""The victim model: its logits before any final activation, and fast input gradients."""
