"""PyTorch towers, scoring and losses. Nothing here opens a data file."""
