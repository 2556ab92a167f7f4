"""Speed and memory beside a peer. Run ``python -m nengo_dl.benchmarks --help``."""
