"""Completing commands, flags and names."""

import os
import re
from collections.abc import Iterable

from tensordbg.commands import printing, settings
from tensordbg.commands.prompt import Prompt
from tensordbg.commands.syntax import COMMANDS

_MOST_COMPLETIONS = 200


def complete(prompt: Prompt, text: str) -> tuple[int, list[str]]:
    """How many characters at the text's end to replace, and with what."""
    word = re.split(r"[\s`]", text)[-1]
    before = text[: len(text) - len(word)].split()
    candidates = list(dict.fromkeys(_candidates(prompt, before, word, text.count("`") % 2 == 1)))
    found = [each for each in candidates if each.startswith(word)]
    # Names are long, and their ends say most.
    return len(word), (found or [each for each in candidates if before and word in each])[:_MOST_COMPLETIONS]


def _candidates(prompt: Prompt, before: list[str], word: str, is_in_backticks: bool) -> Iterable[str]:
    session = prompt.session
    command = COMMANDS.get(before[0]) if before else None
    if is_in_backticks:
        return _tensor_names(prompt)
    if command is None or command.names[0] == "help":
        return sorted(COMMANDS) if command or not before else ()
    if word.startswith("-"):
        return command.flags
    if flag := next(
        (each for each in command.arguments if before[-1] in each.names and "type" in each.options), None
    ):
        return (
            sorted(session.filter_names)
            if flag.options.get("dest") == "filter"
            else flag.options.get("choices", ())
        )
    match command.names[0]:
        case "pt" | "inject":
            return _tensor_names(prompt)
        case "pf" if session.stop or session.upcoming:
            return printing.feeds(prompt)
        case "ni" | "li" | "lo" | "break":
            return prompt.graph.nodes if session.stop else sorted(session.node_names())
        case "ps" if session.stop:
            return (
                os.path.basename(place.span.file) for stack in prompt.graph.stacks.values() for place in stack
            )
        case "config":
            return ["show", "set"] if len(before) == 1 else settings.DEFAULTS
    return ()


def _tensor_names(prompt: Prompt) -> Iterable[str]:
    graph = prompt.graph if prompt.session.stop else None
    return (graph.tensor_name(*each) for each in graph.tensors) if graph else ()
