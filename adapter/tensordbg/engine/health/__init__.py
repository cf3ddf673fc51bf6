"""Training health: figures of the parameters, the loss and pinned tensors, over the runs."""
