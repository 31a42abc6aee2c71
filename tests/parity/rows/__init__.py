"""One row for each op: how to draw a call, and what PyTorch makes of it."""
