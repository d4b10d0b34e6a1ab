"""Measures a voice through its public calls: from mels on the host to audio on the host."""
