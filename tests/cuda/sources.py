"""Cuts a kernel's source down to what the compiler will use, so that more builds are found in the cache."""

import re

from tests.builds import cached
from vocoder.cuda import bindings
from vocoder.cuda.cache import compiler_options

CONSTANT = re.compile(r"constexpr [a-z ]+ (\w+) = .*\n")


def trimmed(source):
    """Without the headers that it does not include, and the constants that it does not name."""
    files, wanted = {}, [source.main]
    while wanted:
        if (name := wanted.pop()) not in files:
            files[name] = source.files[name]
            wanted += re.findall(r'#include "(.+)"', files[name])
    config = files.pop("config.h")
    directives = re.findall(r"^#.*", config, re.MULTILINE)
    words = set(re.findall(r"\w+", re.sub(r"//.*", "", "\n".join([*files.values(), *directives]))))
    config = CONSTANT.sub(lambda line: line[0] if line[1] in words else "", config)
    return source._replace(files=files | {"config.h": config})


def nvrtc_report(program, capability):
    """What NVRTC says of every kernel of a program.

    The conditioner's kernels are the slowest to compile, and few models make them differ. So they are compiled apart.
    """
    source, config = program.source, program.source.files["config.h"]
    switches = [f"#define USES_{name}\n" for name in program.kernels if name.startswith("condition_")]
    rest = trimmed(source._replace(files={**source.files, "config.h": re.sub("|".join(switches), "", config)}))
    report = _report(rest, capability, rest.files)
    if switches:
        conditioner = trimmed(source._replace(main="conditioner.cuh"))
        # They touch no slot, so of launch.cuh's constants only the type of an activation reaches them.
        words = {"HALF_ACTIVATIONS", *re.findall(r"\w+", source.files["conditioner.cuh"])}
        constants = [line[0] for line in CONSTANT.finditer(config) if line[1] in words]
        report += _report(conditioner, capability, conditioner.files | {"config.h": switches + constants})
    assert sorted(re.findall(r"entry function '(\w+)'", report)) == sorted(program.kernels), report
    return report


def _report(source, capability, inputs):
    options = compiler_options(source, capability)

    def make(path):
        path.write_text(bindings.compile_cubin(source, options)[1])

    return cached("report.txt", (inputs, options, bindings.compiler_version()), make).read_text()
