"""The built-in plugins and the examples use public names alone.

The import contract holds them to the public modules. It sees neither names nor `lazy` targets.
"""

import ast
import re
from pathlib import Path

import pytest

from tests.test_public_surface import PUBLIC_MODULES

ROOT = Path(__file__).parents[2]
PUBLIC = {f"{module.__name__}.{name}" for module in PUBLIC_MODULES for name in module.__all__}
MODULES = {module.__name__ for module in PUBLIC_MODULES}
TARGET = re.compile(r"accel(\.\w+)*:\w+")


def internal_names(source):
    nodes, imported, used = list(ast.walk(ast.parse(source))), {}, set()
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and not node.level:
            imported |= {(a.asname or a.name): f"{node.module}.{a.name}" for a in node.names}
            used |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            imported |= {(alias.asname or alias.name): alias.name for alias in node.names}
            used |= {alias.name for alias in node.names}
        elif isinstance(node, ast.Constant) and TARGET.fullmatch(str(node.value)):
            used.add(node.value.replace(":", "."))
    for node in nodes:
        owner = isinstance(node, ast.Attribute) and imported.get(ast.unparse(node.value))
        if owner in MODULES:
            used.add(f"{owner}.{node.attr}")
    return {name for name in used if name.startswith("accel.")} - PUBLIC - MODULES


def test_they_use_public_names_alone():
    files = [*ROOT.glob("plugins/*/accel_*/**/*.py"), *ROOT.glob("examples/accel-*/**/*.py")]
    found = {str(file): internal_names(file.read_text(encoding="utf-8")) for file in files}
    assert found and not {file: names for file, names in found.items() if names}


@pytest.mark.parametrize(
    "source",
    [
        "from accel.kernels.portable.pieces import spans",
        "from accel.kernels.portable import FEATURES",
        "import accel.engine",
        "from accel.kernels import triton\ntriton.__file__",
        "def bind():\n    return lazy('accel.kernels.ops.norm:bind_norm')",
    ],
)
def test_each_way_to_an_internal_name_is_seen(source):
    assert len(internal_names(source)) == 1
