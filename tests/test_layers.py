"""Imports point one way, as docs/architecture.md says. Those inside functions count too."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "vocoder"

# Each may import only from later rows.
LAYERS = [
    "__main__",
    "cli",
    "__init__",
    "bench evaluation finder inspection serve torch train",
    "corpus nv_wavenet",
    "checks convert vocoder",
    "devices",
    "scheduler",
    "cpu cuda intake",
    "backend",
    "mel results",
    "formats",
    "audio",
    "model",
    "arrays files native",
    "_host errors",
]
DEPTHS = {name: depth for depth, row in enumerate(LAYERS) for name in row.split()}


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].partition(".")[0]


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_parts(path):
    """The package's other top-level modules that a file imports."""
    names = [f"{name}.".split(".") for name in imported_names(path)]
    return {part if part in DEPTHS else "__init__" for top, part, *_ in names if top == "vocoder"} - {part_of(path)}


def test_every_module_has_a_layer():
    assert {part_of(path) for pattern in ("*.py", "*.pyi") for path in PACKAGE.rglob(pattern)} == set(DEPTHS)


def test_no_import_points_upward_or_sideways():
    wrong = {
        (path.relative_to(PACKAGE).as_posix(), part)
        for path in PACKAGE.rglob("*.py")
        for part in imported_parts(path)
        if DEPTHS[part] <= DEPTHS[part_of(path)]
    }
    assert not wrong


def test_no_converter_knows_a_backend():
    parts = {part for path in (PACKAGE / "convert").rglob("*.py") for part in imported_parts(path)}
    assert "model" in parts and min(map(DEPTHS.get, parts)) > DEPTHS["backend"]
