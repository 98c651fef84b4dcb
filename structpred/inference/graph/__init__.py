"""Inference in factor graphs. A function takes one example unless it says otherwise."""
