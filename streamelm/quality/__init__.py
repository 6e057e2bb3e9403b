"""Metrics of what a reduction kept, comparisons, and reports."""
