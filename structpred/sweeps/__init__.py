"""Folders that describe their runs, and sweeps over grids of settings."""
