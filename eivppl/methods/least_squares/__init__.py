"""What the least-squares baselines share."""
