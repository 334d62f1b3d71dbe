"""Which package may import which, and what must stay light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "harness": {"harness"},
    "judges": {"judges", "harness"},
    "analysis": {"analysis", "harness"},
    "jobs": {"jobs", "analysis", "judges", "harness"},
}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    uses = {(path, name) for path in (ROOT / package).rglob("*.py") for name in imported_names(path)}
    ours = {(path, name.split(".")[1]) for path, name in uses if name.startswith("familiar.")}
    assert ours and not {(path, used) for path, used in ours if used not in MAY_IMPORT[package]}
    assert not {path for path, name in uses if name.partition(".")[0] == "pickle"}


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("familiar.jobs.cli", ["numpy", "pandas", "pydantic", "ray", "torch"]),
        ("familiar.jobs.inventory", ["pandas", "pydantic", "ray", "torch"]),
        ("familiar.jobs.operations", ["anthropic", "openai", "ray", "torch", "transformers"]),
        ("familiar.harness.engine", ["pydantic", "ray"]),
    ],
)
def test_a_module_imports_without(module, heavy):
    code = f"import sys; sys.modules.update(dict.fromkeys({heavy})); import {module}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
