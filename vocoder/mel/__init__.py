"""Mels: making them from audio, reading callers' arrays, and converting between recipes."""
