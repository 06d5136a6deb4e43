"""The cycle estimate, and the trace that shows it."""
