import os
from types import SimpleNamespace

from vocoder.corpus.running import with_room
from vocoder.corpus.tally import Tally


def test_a_writable_folder_is_tested_once_and_a_read_only_one_takes_only_links(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("locked")
    os.symlink("../elsewhere.wav", "locked/link.wav")
    tested, errors = [], []
    monkeypatch.setattr(os, "access", lambda folder, _: tested.append(folder) or folder != "locked")  # even for root
    targets = ["new/a.wav", "new/b.wav", "locked/link.wav", "locked/c.wav"]
    work = with_room([(SimpleNamespace(target=target), target) for target in targets], Tally(errors.append))
    assert [target for _, target in work] == targets[:3]
    assert os.path.isdir("new") and tested.count("new") == 1
    assert len(errors) == 1 and "locked/c.wav: its folder is read-only" in str(errors[0])
