"""Speed beside the peers, behaviour at scale, and the paper's experiments. See docs/benchmarks.md."""
