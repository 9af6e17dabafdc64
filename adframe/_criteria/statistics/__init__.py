"""Statistics that the criteria share."""
