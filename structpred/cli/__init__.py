"""The `structpred` command."""
