"""One file for each method: what it adds up, how it solves, and how it maps rows."""
