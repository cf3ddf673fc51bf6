"""Python with two additions: tensor names in backticks, and `$out` and the other node words."""

import ast
import functools
import re
from dataclasses import dataclass
from types import CodeType
from typing import Any

from tensordbg.engine.members import path_of

NODE_WORDS = ("out", "inputs", "node", "run")
# What the rewritten code calls; `engine.expressions` supplies them.
VALUE, OPERAND, ARRAY, ATTRIBUTE, MEMBER = (
    f"__tensordbg_{job}__" for job in ("value", "operand", "array", "attribute", "member")
)

_TOKEN = re.compile(
    r"""(?P<string>(?P<quote>'''|\"\"\"|['"])(?:\\.|(?!(?P=quote)).)*(?P=quote))"""
    rf"""|`(?P<tensor>[^`]+)`|\$(?P<word>{"|".join(NODE_WORDS)})\b""",
    re.DOTALL,
)
_REFERENCES = (ast.Name, ast.Attribute, ast.Subscript)


@dataclass(frozen=True, slots=True)
class Code:
    compiled: CodeType
    # As it was written, with stand-in names for the additions.
    tree: ast.AST
    names: frozenset[str]
    # By stand-in name.
    tensors: dict[str, str]
    words: dict[str, str]


@functools.lru_cache(maxsize=4096)
def parse(text: str, mode: str = "eval") -> Code:
    """Raises SyntaxError."""
    tensors: dict[str, str] = {}
    words: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        if match["string"]:
            return match[0]
        name = f"__tensordbg_{len(tensors) + len(words)}__"
        (tensors if match["tensor"] else words)[name] = (match["tensor"] or match["word"]).strip()
        return name

    python = _TOKEN.sub(stand_in, text).strip()
    tree = ast.parse(python, "<expression>", mode)
    rewritten: Any = ast.fix_missing_locations(_UseValues().visit(ast.parse(python, mode=mode)))
    names = frozenset(part.id for part in ast.walk(tree) if isinstance(part, ast.Name))
    return Code(compile(rewritten, "<expression>", mode), tree, names, tensors, words)


class _UseValues(ast.NodeTransformer):
    """Asks for a tensor's elements only where they are computed with."""

    def visit(self, node: ast.AST) -> ast.AST:
        if _is_load(node):
            return _call(VALUE, self._reference(node))
        if isinstance(node, ast.Expression):
            node.body = self._reference(node.body)
            return node
        # A session takes the symbolic tensors themselves.
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("run", "eval"):
            return node
        is_numpy_call = isinstance(node, ast.Call) and (path_of(node.func) or "").startswith("np.")
        self.generic_visit(node)
        if is_numpy_call and isinstance(node, ast.Call):
            node.args = [each if isinstance(each, ast.Starred) else _call(ARRAY, each) for each in node.args]
        return node

    def _reference(self, node: ast.AST) -> ast.expr:
        if isinstance(node, ast.Name):
            return node
        found: ast.expr
        if isinstance(node, ast.Attribute):
            found = _call(ATTRIBUTE, self._reference(node.value), ast.Constant(node.attr))
        elif isinstance(node, ast.Subscript):
            operand = _call(OPERAND, self._reference(node.value))
            found = ast.Subscript(operand, self.visit(node.slice), ast.Load())  # type: ignore[arg-type]
        else:
            return self.visit(node)  # type: ignore[return-value]
        otherwise = ast.Lambda(ast.arguments([], [], None, [], [], None, []), found)
        return _call(MEMBER, ast.Constant(path), otherwise) if (path := path_of(node)) else found


def _is_load(node: ast.AST) -> bool:
    return isinstance(node, _REFERENCES) and isinstance(node.ctx, ast.Load)


def _call(function: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(function, ast.Load()), list(arguments), [])
