"""Datasets and their schemas, the readers that make them, and the writers of outputs."""
