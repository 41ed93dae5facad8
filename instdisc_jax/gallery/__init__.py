"""Pictures with what an encoder gives for them. Nothing here knows where an encoder comes from."""
