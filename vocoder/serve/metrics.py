"""What GET /metrics reports."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from vocoder.serve.admission import Admission
from vocoder.serve.failures import Refusal
from vocoder.vocoder import Vocoder

_FIRST_AUDIO_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2, 5)


class Metrics:
    def __init__(self, voice: Vocoder, admission: Admission) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("vocoder_requests", "Requests that ended", ["route", "status"], registry=registry)
        self.refusals = Counter("vocoder_refusals", "Calls that were told to try again", ["reason"], registry=registry)
        self.samples = Counter("vocoder_samples", "Samples of audio that were sent", registry=registry)
        self.first_audio = Histogram(
            "vocoder_first_audio_seconds",
            "From a mel, or its first piece, to the first audio",
            buckets=_FIRST_AUDIO_BUCKETS,
            registry=registry,
        )
        for reason in Refusal.REASONS:
            self.refusals.labels(reason)  # a counter that first appears at 1 shows no increase
        for name, meaning, read in [
            ("vocoder_callers", "Calls that have a place", lambda: admission.callers),
            ("vocoder_capacity", "Calls that can be kept ahead of playback", lambda: admission.capacity),
            ("vocoder_slots", "The engine's slots", lambda: voice.status().slots),
            ("vocoder_slots_used", "Slots that hold an utterance", lambda: voice.status().running),
        ]:
            Gauge(name, meaning, registry=registry).set_function(read)
        ProcessCollector(registry=registry)
