"""Search, duplicates and the report."""
