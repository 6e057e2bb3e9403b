"""One file for each method, and the registry of them."""
