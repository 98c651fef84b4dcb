"""Whole jobs: features, a structure, a loss and a metric put together."""
