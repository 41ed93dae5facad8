"""One module for each figure in the docs. Run from the checkout: python -m benchmarks.NAME."""
