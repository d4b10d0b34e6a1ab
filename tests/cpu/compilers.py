"""Other builds of the kernel than the installed one: for Arm, and with sanitizers. Each object file is cached."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.builds import cached, version_of
from tests.cpu.standalone import SANITIZER_OPTIONS

SOURCES = Path(__file__).resolve().parents[2] / "kernels/cpu"
ARM_COMPILER = "aarch64-linux-gnu-gcc"
_COMMON = "-std=c11 -ffp-contract=off -fPIC -pthread -Wall -Werror"
# Instrumented functions are long, and they compile much sooner if they are not merged into longer ones.
_SANITIZED = "-O1 -g1 -fno-inline -fno-sanitize-recover=all"


class Compiler(NamedTuple):
    command: str
    flags: str

    def compile(self, source, *options):
        headers = [header.read_bytes() for header in sorted({*SOURCES.glob("*.h"), *source.parent.glob("*.h")})]
        return self._build(source.stem + ".o", [source], headers, "-c", *options)

    def link(self, name, objects, *options):
        return self._build(name, objects, [], "-lm", *options)

    def _build(self, name, files, headers, *options):
        flags = [*_COMMON.split(), *self.flags.split(), *options]
        inputs = version_of(self.command), flags, headers, [file.read_bytes() for file in files]
        command = [self.command, *files, *flags, "-I", SOURCES, "-o"]
        return cached(name, inputs, lambda path: subprocess.run([*command, path], check=True))

    def works(self):
        """Whether an empty program builds and runs. A sanitizer may be missing, or dislike this system's addresses."""
        with tempfile.TemporaryDirectory() as folder:
            command = [self.command, *self.flags.split(), "-xc", "-", "-o", program := Path(folder, "empty")]
            if subprocess.run(command, input=b"int main() {}").returncode:
                return False
            return not subprocess.run([program], env=SANITIZER_OPTIONS).returncode

    def kernel_objects(self):
        """All but the Python module's."""
        return [self.compile(source) for source in sorted(SOURCES.glob("*.c")) if source.name != "module.c"]


# UBSan's traps compile sooner than its messages, and AddressSanitizer reports where one was hit.
ADDRESS = Compiler(
    "gcc", f"{_SANITIZED} -fsanitize-undefined-trap-on-error -fsanitize=address,undefined,float-cast-overflow"
)
THREAD = Compiler("gcc", f"{_SANITIZED} -fsanitize=thread")
ARM = Compiler(ARM_COMPILER, "-O3")
ARM_ADDRESS = ADDRESS._replace(command=ARM_COMPILER)
