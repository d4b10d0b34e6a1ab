"""Many files at once: which mels they hold, where the results go, and the run that speaks them."""
