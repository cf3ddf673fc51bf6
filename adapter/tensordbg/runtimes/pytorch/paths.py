"""What the modules that one run has called name their layers and weights."""

import weakref
from collections.abc import Hashable
from typing import Any

import torch

from tensordbg.engine.eager import EagerWatch
from tensordbg.engine.origins import Capture
from tensordbg.runtimes.pytorch import tensors


class Paths:
    """It keeps no model alive, so an entry counts only while its subject lives."""

    def __init__(self) -> None:
        self._paths: dict[Hashable, tuple[weakref.ref[Any], str]] = {}

    @staticmethod
    def of(watch: EagerWatch) -> "Paths":
        paths: Paths = watch.notes.get(Paths) or watch.notes.setdefault(Paths, Paths())
        return paths

    def scope(self, capture: Capture) -> str:
        """Of the innermost module. The outermost has no path, and goes by its class."""
        path = name = ""
        for module in (each for each in reversed(capture.subjects) if isinstance(each, torch.nn.Module)):
            if self._find(id(module)) is None:
                # Within another, this is a layer that was never registered.
                self._add(module, name and ".".join(filter(None, [path, type(module).__name__])))
            path = self._find(id(module)) or ""
            name = path or type(module).__name__
        return name

    def weight(self, value: Any) -> str:
        return self._find(tensors.identity(value)) or ""

    def _find(self, key: Hashable) -> str | None:
        subject, path = self._paths.get(key, (type(None), None))
        return None if subject() is None else path

    def _add(self, root: Any, prefix: str) -> None:
        for path, module in torch.nn.Module.named_modules(root, prefix=prefix):
            path = ".".join(part for part in path.split(".") if part != "_orig_mod")
            self._note(id(module), module, path)
            for name, weight in (*module._parameters.items(), *module._buffers.items()):
                if weight is not None:
                    # A weak reference to the weight itself would make `swap_tensors` refuse it.
                    self._note(
                        tensors.identity(tensors.unwrap(weight)[0]), module, f"{path}.{name}".lstrip(".")
                    )

    def _note(self, key: Hashable, subject: Any, path: str) -> None:
        if self._find(key) is None:
            self._paths[key] = (weakref.ref(subject), path)
