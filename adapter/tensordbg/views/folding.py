"""A run's nodes as a tree of modules and name scopes, in which no level is too long to read."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from tensordbg.graph.node import Node

_PASS_SCOPES = {"backward": "gradients", "update": "optimizer"}
# In a longer level, the nodes between its scopes are folded. A level is never longer than the last.
_MOST_LOOSE, _SHORTEST_STRETCH, _MOST_CHILDREN = 16, 2, 40
_MOST_AT_FIRST = 24
# An index stays with its list, as in `h.3`.
_SEPARATOR = re.compile(r"/|\.(?!\d+(?:\.|/|$))")


@dataclass(eq=False)
class Box:
    # The same from stop to stop.
    id: str
    label: str
    node: Node | None = None
    children: list["Box"] = field(default_factory=list)
    parent: "Box | None" = None
    count: int = 1

    def outwards(self) -> Iterator["Box"]:
        box: Box | None = self
        while box and box.parent:
            yield box
            box = box.parent

    def walk(self) -> Iterator["Box"]:
        for child in self.children:
            yield child
            yield from child.walk()

    @property
    def is_scope(self) -> bool:
        return self.id.startswith("scope ")

    @property
    def first_node(self) -> Node:
        return self.node or self.children[0].first_node


def fold(labels: Mapping[Node, str]) -> Box:
    """The nodes come in order of execution."""
    root = Box("", "")
    scopes: dict[tuple[str, ...], Box] = {(): root}
    for node, label in labels.items():
        path, name = _path(node, label)
        for end in range(1, len(path) + 1) if path not in scopes else ():
            if path[:end] not in scopes:
                scopes[path[:end]] = Box(f"scope {'/'.join(path[:end])}", path[end - 1])
                scopes[path[: end - 1]].children.append(scopes[path[:end]])
        scopes[path].children.append(Box(f"node {label}", name, node))
    _tidy(root, _MOST_CHILDREN)
    return root


def opened_at_first(root: Box) -> set[str]:
    """The largest scopes of the forward pass, while all fits on a screen. Like blocks open together."""
    if root.count <= _MOST_AT_FIRST:
        return {box.id for box in root.walk() if box.children}
    opened, shown, waiting = set[str](), len(root.children), _alike(root.children)
    while waiting:
        waiting.remove(largest := max(waiting, key=lambda boxes: sum(box.count for box in boxes)))
        added = sum(len(box.children) - 1 for box in largest)
        if shown + added > _MOST_AT_FIRST:
            break
        opened, shown = opened | {box.id for box in largest}, shown + added
        waiting += _alike(child for box in largest for child in box.children)
    return opened


def _alike(boxes: Iterable[Box]) -> list[list[Box]]:
    found: dict[str, list[Box]] = {}
    for box in (each for each in boxes if each.is_scope and each.first_node.origin.pass_ == "forward"):
        found.setdefault(re.sub(r"[._]?\d+", "", box.label), []).append(box)
    return list(found.values())


def _path(node: Node, label: str) -> tuple[tuple[str, ...], str]:
    scope, _, name = label.rpartition("/")
    path = [each for each in _SEPARATOR.split(scope) if each]
    if outer := _PASS_SCOPES.get(node.origin.pass_):
        path = [outer, *(path[1:] if path and path[0] in (outer, "gradient_tape") else path)]
    return tuple(path), name or label


def _tidy(box: Box, most_loose: int) -> None:
    for position, child in enumerate(box.children):
        while len(child.children) == 1:
            [only] = child.children
            only.label, child = f"{child.label}/{only.label}", only
        box.children[position] = child
        if child.children:
            _tidy(child, _MOST_LOOSE)
    if len(box.children) > most_loose and any(child.children for child in box.children):
        stretches = (
            list(each) for _, each in itertools.groupby(box.children, lambda c: bool(c.children) and c)
        )
        box.children = [
            c for each in stretches for c in ([_stretch(each)] if len(each) >= _SHORTEST_STRETCH else each)
        ]
    _adopt(box)


def _adopt(box: Box) -> None:
    while len(box.children) > _MOST_CHILDREN:
        size = _MOST_CHILDREN // 2
        pieces = [box.children[start : start + size] for start in range(0, len(box.children), size)]
        box.children = [_stretch(each) if each[1:] else each[0] for each in pieces]
    box.count = sum(child.count for child in box.children)
    for child in box.children:
        child.parent = box


def _stretch(boxes: list[Box]) -> Box:
    first, last = boxes[0].label.partition(" … ")[0], boxes[-1].label.rpartition(" … ")[2]
    _adopt(box := Box(f"{len(boxes)} from {boxes[0].id}", f"{first} … {last}", children=boxes))
    return box
