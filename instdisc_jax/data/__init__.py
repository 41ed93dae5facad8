"""Sources of images, decoding, and batches."""
