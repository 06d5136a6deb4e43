"""Findings and traces as data, and their views."""
