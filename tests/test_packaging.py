"""Builds a wheel by way of the source distribution, installs it, and speaks with it from outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

ROOT = Path(__file__).resolve().parents[1]
FILES = ("setup.cfg", "setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE")
FOLDERS = {
    "vocoder": "vocoder",
    "kernels": "vocoder/kernels",
    "weights": "vocoder/weights",
}  # and their place in a wheel
FRAMES = 2


def run(*command, cwd, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "VOCODER_NO_KERNEL"}
    return subprocess.run(command, cwd=cwd, env=inherited | environment, capture_output=True, text=True)


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result


def build_command(folder):
    """For a copy of the project, in `source`. It leaves the wheel in `dist`."""
    pytest.importorskip("build")
    source = folder / "source"
    for name in FOLDERS:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    for name in FILES:
        shutil.copy(ROOT / name, source)
    return sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", source


def install(folder, **environment):
    """Leaves the wheel's installed files in `site`."""
    succeed(*build_command(folder), cwd=folder, **environment)
    shutil.rmtree(folder / "source")
    options = ["--isolated", "install", "--no-deps", "--no-index", "--no-compile", "--target", "site"]
    succeed(sys.executable, "-m", "pip", *options, *folder.glob("dist/*.whl"), cwd=folder)
    np.save(folder / "mel.npy", np.load(ROOT / "examples/mel.npy")[:, 40 : 40 + FRAMES])
    return folder


def synth(folder):
    """What the installed command says on standard error, with the files that it imports."""
    command = sys.executable, "-v", "site/bin/vocoder", "synth", "mel.npy", "--device", "cpu"
    said = succeed(*command, cwd=folder, PYTHONPATH=str(folder / "site")).stderr
    audio, rate = soundfile.read(folder / "mel.wav")
    assert (len(audio), rate) == (FRAMES * 256, 22_050)
    assert audio.any()
    return said


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return install(tmp_path_factory.mktemp("wheel"))


def test_one_wheel_serves_every_python_and_holds_all_that_runs(installed):
    (wheel,) = installed.glob("dist/*.whl")
    assert "-cp310-abi3-" in wheel.name or sysconfig.get_config_var("Py_GIL_DISABLED")
    assert wheel.stat().st_size < 15e6
    with zipfile.ZipFile(wheel) as archive:
        held = set(archive.namelist())
    for folder, pattern in [("vocoder", "**/*.py"), ("kernels", "cuda/*"), ("weights", "*")]:
        wanted = {f"{FOLDERS[folder]}/{path.relative_to(ROOT / folder)}" for path in (ROOT / folder).glob(pattern)}
        assert wanted and wanted <= held


def test_the_wheel_speaks_on_its_own_kernel_without_torch_or_pycuda(installed):
    said = synth(installed)
    assert f"'vocoder.cpu._kernel' loaded from '{installed}/site/" in said
    assert f"'vocoder._host' loaded from '{installed}/site/" in said
    assert "CPU kernel" not in said
    assert "import 'numpy'" in said
    assert "import 'torch'" not in said and "import 'pycuda'" not in said


def test_the_wheel_runs_the_readmes_first_examples(installed):
    succeed(sys.executable, ROOT / "scripts/check_install.py", cwd=installed, PYTHONPATH=str(installed / "site"))


@pytest.mark.parametrize("compiler", ["false", "no-such-compiler"])
def test_a_build_that_cannot_make_the_kernel_fails_and_says_what_to_install(compiler, tmp_path):
    result = run(*build_command(tmp_path), cwd=tmp_path, CC=compiler)
    said = result.stdout + result.stderr
    assert result.returncode and not list(tmp_path.glob("dist/*.whl"))
    assert "apt-get install gcc" in said and "VOCODER_NO_KERNEL=1" in said


def test_one_setting_builds_a_pure_wheel_which_says_what_is_missing(tmp_path):
    folder = install(tmp_path, CC="false", VOCODER_NO_KERNEL="1")
    assert [wheel.name.endswith("-py3-none-any.whl") for wheel in folder.glob("dist/*.whl")] == [True]
    assert not list(folder.glob("site/**/*.so"))
    assert "the CPU kernel was not built" in synth(folder)
