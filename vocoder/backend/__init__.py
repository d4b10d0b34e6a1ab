"""A backend runs a model for the scheduler. The reference is here, and the fast ones are in `cpu` and `cuda`."""
