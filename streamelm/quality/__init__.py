"""Measures of what a reduction kept, comparisons, and reports."""
