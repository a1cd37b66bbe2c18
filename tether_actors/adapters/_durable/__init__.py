"""What the frameworks share under `durable`: a run that goes on from its conversation."""
