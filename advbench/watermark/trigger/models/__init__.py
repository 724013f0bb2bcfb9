"""Text-to-image pipelines, their sampler, and the watermark key."""
