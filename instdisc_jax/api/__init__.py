"""What programs get, and commands go through: `train`, a run and its galleries."""
