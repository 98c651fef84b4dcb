"""The settings of each experiment, for `--config`."""
