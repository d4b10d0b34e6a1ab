"""Engines run a model. The reference is here; `vocoder.cpu` and `vocoder.cuda` hold the fast ones."""
