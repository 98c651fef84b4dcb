"""Distributions over structured outputs, and the Protocols that they meet."""
