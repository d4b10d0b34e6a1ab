"""Parameters of the `version` fixture. Each is a version's name, after that of the fixture that runs it, if any."""

import pytest

from vocoder.cpu.versions import TITLES, usable_versions

_USABLE = [version.name for version in usable_versions()]
VERSIONS = [*TITLES, *(f"asan-{name}" for name in _USABLE), "emulated_a76-neon", "emulated_a72-portable"]
EMULATED_ASAN = "emulated_asan-neon"

# Only a test that uses several threads can show a race.
also_under_tsan = pytest.mark.parametrize("version", [*VERSIONS, *(f"tsan-{name}" for name in _USABLE)], indirect=True)
# A sanitizer under the emulator is too slow for every test. It gets those that between them reach all of the kernel.
also_under_emulated_asan = pytest.mark.parametrize("version", [*VERSIONS, EMULATED_ASAN], indirect=True)
