"""Sources, which give rows, and sinks, which take them."""
