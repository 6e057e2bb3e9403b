"""Solvers in float64, each written once."""
