"""Declaring commands, and reading a command line."""

import argparse
import functools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from tensordbg.commands.output import Line

if TYPE_CHECKING:
    from tensordbg.commands.prompt import Prompt

Flags = argparse.Namespace
Action = Callable[["Prompt", Flags], Iterable[Line]]

# Makes the rest a command in the Debug Console, whatever the script's names are.
PREFIX = ":"
_PIECE = re.compile(r"""(?<![\w])"[^"]*"|(?<![\w])'[^']*'|`[^`]*`|\\.|.""", re.DOTALL)


class CommandError(Exception):
    """Its message is one line for the user."""


class Argument(NamedTuple):
    names: list[str]
    options: Mapping[str, Any]


def option(
    names: str, metavar: str, help: str, type: Callable[[str], object] = str, **options: Any
) -> Argument:
    return Argument(names.split(), {"metavar": metavar or None, "help": help, "type": type, **options})


def switch(names: str, help: str) -> Argument:
    return Argument(names.split(), {"help": help, "action": "store_true"})


def regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise CommandError(f"{text!r} is not a regular expression: {error}.") from None


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def matches(pattern: re.Pattern[str] | None, text: str) -> bool:
    """From the start, as in tfdbg."""
    return pattern is None or pattern.match(text) is not None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CommandError(f"{self.prog}: {message}. See: help {self.prog}")


@dataclass(frozen=True, eq=False)
class Command:
    names: list[str]
    arguments: tuple[Argument, ...]
    action: Action
    # Its last argument is Python, which runs to the end of the line or to the flags that follow it.
    has_expression: bool

    @property
    def summary(self) -> str:
        return str(self.action.__doc__)

    @property
    def flags(self) -> list[str]:
        return [name for each in self.arguments for name in each.names if name.startswith("-")]

    @functools.cached_property
    def parser(self) -> _Parser:
        parser = _Parser(self.names[0], description=self.summary, add_help=False, allow_abbrev=False)
        for names, options in self.arguments:
            parser.add_argument(*names, **options)
        return parser

    def read(self, text: str) -> tuple[Flags, str | None]:
        """The text that follows its name. Also gives the file that `>` names."""
        words, file = self._redirected(split(text))
        return self.parser.parse_args(
            self._gathered(words) if self.has_expression else list(map(_unquoted, words))
        ), file

    def _redirected(self, words: list[str]) -> tuple[list[str], str | None]:
        for position, word in reversed(list(enumerate(words))):
            before = words[:position]
            if not word.startswith(">") or (before and self._takes_value(before[-1])):
                continue
            # In an expression that has no quotes around it, this is a comparison.
            if self.has_expression and not (
                len(found := self._parts(before)[1]) == 1 and found[0] != _unquoted(found[0])
            ):
                break
            target = list(filter(None, [word[1:], *words[position + 1 :]]))
            if len(target) != 1 or target[0].startswith(">"):
                raise CommandError("After > there has to be the name of one file.")
            return before, _unquoted(target[0])
        return words, None

    def _takes_value(self, flag: str) -> bool:
        return any(flag in each.names and "type" in each.options for each in self.arguments)

    def _parts(self, words: list[str]) -> tuple[list[str], list[str]]:
        """The flags with their values, and the other words."""
        flags, rest = [], []
        while words:
            word, *words = words
            if word in self.flags:
                taken = self._takes_value(word)
                flags += [word, *map(_unquoted, words[:taken])]
                words = words[taken:]
            else:
                rest.append(word)
        return flags, rest

    def _gathered(self, words: list[str]) -> list[str]:
        flags, rest = self._parts(words)
        before = sum(not each.names[0].startswith("-") for each in self.arguments) - 1
        expression = rest[before:]
        joined = (
            [_unquoted(expression[0]) if len(expression) == 1 else " ".join(expression)] if expression else []
        )
        return [*flags, "--", *map(_unquoted, rest[:before]), *joined] if rest else flags


# By each of their names.
COMMANDS: dict[str, Command] = {}


def command(names: str, *arguments: Argument, has_expression: bool = False) -> Callable[[Action], Action]:
    """The function's docstring is the command's help."""

    def declare(action: Action) -> Action:
        COMMANDS.update(
            dict.fromkeys(names.split(), Command(names.split(), arguments, action, has_expression))
        )
        return action

    return declare


def split(text: str) -> list[str]:
    """At spaces outside quotes and brackets. A backslash stays, for regular expressions and for Windows."""
    words, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth = max(depth + (piece in "[(") - (piece in "])"), 0) if len(piece) == 1 else depth
        if piece.isspace() and not depth:
            words.append("")
        else:
            words[-1] += piece
    return list(filter(None, words))


def _unquoted(word: str) -> str:
    is_quoted = len(word) > 1 and word[0] == word[-1] in "'\"" and word[0] not in word[1:-1]
    return word[1:-1] if is_quoted else word
