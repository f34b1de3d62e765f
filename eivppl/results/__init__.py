"""What a method returns, and what can be asked of it."""
