"""Experiments on public data, each run as `python -m experiments.<name>`."""
