"""The questions that are asked of a gallery, one to a file."""
