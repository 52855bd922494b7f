"""The runs behind docs/evidence.md, and the page itself. See `python -m benchmarks.evidence --help`."""
