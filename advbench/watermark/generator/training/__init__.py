"""Fine-tuning a generator, or training one from scratch, with or without a watermark."""
