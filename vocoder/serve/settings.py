"""What an operator may set."""

from dataclasses import dataclass, field

from vocoder.backend.options import MAX_STREAMS
from vocoder.model.limits import check_integer, check_number


@dataclass(frozen=True)
class Settings:
    """Times are in seconds."""

    max_bytes: int = 16 << 20  # of a body, or of a WebSocket's message
    max_callers: int | None = None  # the engine's slots, if None
    headroom: float = 1.25  # times real time that every caller must get
    lead: float = 0.2  # of audio that is gathered before the first is sent
    timeout: float = 30  # for which a caller may keep the server waiting
    grace: float = 25  # that running calls get to finish. Kubernetes kills a process 30 seconds after SIGTERM.
    token: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        check_integer("--max-bytes", self.max_bytes, 1, 1 << 30)
        if self.max_callers is not None:
            check_integer("--max-callers", self.max_callers, 1, MAX_STREAMS)
        check_number("--headroom", self.headroom, 0, 100)
        check_number("--lead", self.lead, 0, 60)
        check_number("--timeout", self.timeout, 0.01, 86_400)
        check_number("--grace", self.grace, 0, 86_400)
