"""The four named predictions, and what they share."""
