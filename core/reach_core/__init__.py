"""What edges and stream processors share: the broker, over the stores, over the model."""
