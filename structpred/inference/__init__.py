"""Dynamic programs: arrays in, arrays out."""
