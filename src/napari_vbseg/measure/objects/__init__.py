"""Finding objects, and their table."""
