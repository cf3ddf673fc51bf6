"""Installs each runtime just after the script has imported its framework."""

import importlib
import importlib.abc
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from tensordbg.engine.engine import Engine
from tensordbg.engine.faults import Guard
from tensordbg.runtimes.support import SUPPORTED, Support


class RuntimeLoader(importlib.abc.MetaPathFinder):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._waiting = [(s, needs, name) for s in SUPPORTED for needs, name in s.runtimes.items()]
        self._watched = {module for _, needs, _ in self._waiting for module in needs}
        self._imported: set[str] = set()

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        for name in self._watched & sys.modules.keys():
            self._on_imported(name)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._watched or name in self._imported:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_install(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    self._on_imported(name)

            spec.loader.exec_module = execute_and_install  # type: ignore[method-assign]
        return spec

    def _on_imported(self, name: str) -> None:
        self._imported.add(name)
        ready = [entry for entry in self._waiting if entry[1] <= self._imported]
        self._waiting = [entry for entry in self._waiting if entry not in ready]
        for support, _, runtime in ready:
            guard = Guard(
                f"debugging {support.title} graphs", self._engine.checks.cannot_watch, self._engine.board
            )
            guard.call(self._install, support, runtime)

    def _install(self, support: Support, runtime: str) -> None:
        version = str(getattr(sys.modules[support.module], "__version__", "of unknown version"))
        if remark := support.remark(version):
            self._engine.say_once(remark)
        if not support.is_too_old(version):
            with self._engine.looking():
                importlib.import_module(runtime).install(self._engine)
