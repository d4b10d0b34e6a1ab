"""Mels: making them from audio, their statistics, and converting between recipes."""
