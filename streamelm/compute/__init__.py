"""Products of blocks of rows behind one interface, and the solvers."""
