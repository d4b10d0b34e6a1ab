"""Callers' arrays: their layout, the check on their values, and their way into the model's recipe."""
