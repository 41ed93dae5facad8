"""What a run keeps on disk, and the encoder that it gives."""
