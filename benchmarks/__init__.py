"""The figures of docs/results.md. Run from the checkout: python -m benchmarks.NAME."""
