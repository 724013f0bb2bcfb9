"""Fine-tuning that embeds a watermark, and pretraining of the tiny pipeline."""
