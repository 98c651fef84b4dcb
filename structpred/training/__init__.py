"""The one trainer, and the batching that feeds it."""
