"""One file for each format of input. `formats.py` has the table of them."""
