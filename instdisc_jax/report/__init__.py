"""The HTML report, and the data that it shows."""
