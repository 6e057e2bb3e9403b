"""Typed sums. Each knows the origin that it was added up about, and can move to another."""
