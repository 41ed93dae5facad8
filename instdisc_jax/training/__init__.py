"""From a config to a stored run."""
