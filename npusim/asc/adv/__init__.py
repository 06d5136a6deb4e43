"""The advanced library."""
