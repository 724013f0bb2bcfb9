"""Image resampling, training patches, and writers for watermarked copies."""
