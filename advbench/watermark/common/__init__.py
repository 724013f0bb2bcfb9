"""Secret files, model loading and config checks that the watermark suites share."""
