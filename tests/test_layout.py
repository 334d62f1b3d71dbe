"""Which package may import which, and what must stay light."""

import ast
import re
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


def imported_names(source):
    """Of every import statement, also inside functions, and of every module that is imported by its name as text."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"familiar(\.\w+)+\.?", str(node.value)):
            yield node.value


def forbidden_imports(package, source):
    """Relative imports and bare folder names are refused too: they would get round the rule."""
    bare = {"", "pickle", "benchmarks", "support", "tests", *MAY_IMPORT}
    for name in imported_names(source):
        top, _, rest = name.partition(".")
        if top in bare or (top == "familiar" and rest.partition(".")[0] not in MAY_IMPORT[package]):
            yield name


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    found = {path: list(forbidden_imports(package, path.read_bytes())) for path in (ROOT / package).rglob("*.py")}
    assert found and not {path: names for path, names in found.items() if names}


@pytest.mark.parametrize(
    "source",
    [
        "import familiar.jobs.study",
        "import familiar",
        "from familiar import analysis",
        "def late():\n    from familiar.analysis.stats import auroc",
        "from ..jobs import study",
        "from jobs import study",
        "importlib.import_module('familiar.jobs.study')",
        "import pickle",
    ],
)
def test_a_wrong_import_is_found_however_it_is_written(source):
    assert list(forbidden_imports("judges", source))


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
