"""When a stream's reader needs waking. Waking dozens after every round would take the host longer than the round."""


class Player:
    """Stands for a listener who plays each chunk as early as possible. Times and lengths of audio are in seconds."""

    def __init__(self) -> None:
        self._given = self._dry_at = 0.0

    def wants(self, made: float, now: float) -> bool:
        """If not, an engine that keeps up ends its next round before half of what is left has been played."""
        return 2 * (made - self._given) >= self._dry_at - now

    def give(self, made: float, now: float) -> None:
        """`made` is all the audio so far."""
        self._dry_at = max(self._dry_at, now) + made - self._given
        self._given = made
