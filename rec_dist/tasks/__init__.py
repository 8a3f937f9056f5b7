"""What a kind of problem adds to the training loop: its batches, losses and metrics."""
