"""Looking after `releases/`: putting releases in, switching between them, pruning and rebuilding them."""
