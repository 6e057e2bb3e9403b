"""Products of blocks of rows behind one interface: NumPy, integer, sparse and CuPy."""
