from pathlib import Path

import pytest


def shared_folder():
    """Recordings, mels and checkpoints that are not ours to ship. Without them, the test is skipped."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the test data in ../shared, which is absent")
    return folder
