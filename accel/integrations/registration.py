"""Registers Accel's quantizer when transformers loads its own, without importing transformers.

transformers has a registry but no entry points, and `import accel` may come first.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_REGISTRY = "transformers.quantizers.auto"
_QUANTIZER = "accel.integrations.quantizer"


def register_with_transformers() -> None:
    if _REGISTRY in sys.modules:
        importlib.import_module(_QUANTIZER)
    else:
        sys.meta_path.insert(0, _Finder())


class _Finder:
    """Finds the registry's module as the other finders do, and no other module."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _REGISTRY:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                loader: Any = _Loader(spec.loader)
                spec.loader = loader
                return spec
        return None


class _Loader:
    """Runs the module unchanged, and then ours."""

    def __init__(self, usual: Any) -> None:
        self._usual = usual

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)

    def exec_module(self, module: ModuleType) -> None:
        self._usual.exec_module(module)
        importlib.import_module(_QUANTIZER)
