"""Scores a model's copy of a recording, and draws both. `measures` and `plot` need the `evaluate` extra."""
