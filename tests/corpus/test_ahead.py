import itertools
import threading

import pytest

from tests.scheduler.kit import until
from vocoder.corpus import ahead
from vocoder.corpus.ahead import ReadAhead

MEL = [0] * 5  # only its length counts


def test_it_reads_far_ahead_until_it_is_used_and_then_a_little(monkeypatch):
    monkeypatch.setattr(ahead, "_MOST_VALUES", 200)
    monkeypatch.setattr(ahead, "_FOR_EACH_SLOT", 10)
    read = []

    def work():
        for number in itertools.count():
            read.append(threading.current_thread())
            yield number, MEL

    with ReadAhead(work(), 2, may_use_gpu=True) as mels:
        until(lambda: len(read) == 20)
        for number, _ in itertools.islice(mels.for_engine(3), 50):
            assert len(read) <= max(20, number + 4)
    (reader,) = set(read)
    assert reader is not threading.current_thread()
    until(lambda: not reader.is_alive())


def test_a_readers_failure_comes_after_what_it_read():
    def work():
        yield 0, MEL
        raise KeyError("the reader broke")

    given = []
    with pytest.raises(KeyError, match="broke"), ReadAhead(work(), 2, may_use_gpu=True) as mels:
        given.extend(mels.for_engine(1))
    assert given == [(0, MEL)]
