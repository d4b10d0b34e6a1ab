"""Trains a voice on a folder of audio, with PyTorch. docs/training.md describes `vocoder train`."""
