"""One file for each format, on that format's own library."""
