"""The model, its file, and the migration from format 1."""
