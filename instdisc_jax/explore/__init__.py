"""Using a run on pictures: search, duplicates, labelling, tables and the report."""
