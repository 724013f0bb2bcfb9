"""The entry points of the `diffusion_*` experiments."""
