"""`help`, `config`, `version` and `exit`."""

import platform
import sys
from collections.abc import Iterator

import tensordbg
from tensordbg.commands import settings
from tensordbg.commands.output import Line, line, table
from tensordbg.commands.prompt import Prompt
from tensordbg.commands.syntax import COMMANDS, Command, CommandError, Flags, command, option
from tensordbg.engine.armed import near_names
from tensordbg.runtimes.support import SUPPORTED

_OTHERS = [
    ("@[i,j]", "", "Go to an element of the last tensor that was printed."),
    ("/REGEX", "/", "Search the last output; go to the next match."),
    ("… > FILE", "", "Write a command's output to a file."),
]


def find(name: str) -> Command:
    if name not in COMMANDS:
        raise CommandError(
            f"There is no command {name!r}.{near_names(name, COMMANDS) or ' `help` lists them.'}"
        )
    return COMMANDS[name]


@command("help h", option("command", "COMMAND", "the one whose flags to show", nargs="?"))
def show_help(prompt: Prompt, flags: Flags) -> list[Line]:
    """List the commands, or describe one."""
    if flags.command:
        # Python 3.14 would add colours of its own.
        vars(parser := find(flags.command).parser)["color"] = False
        return list(map(line, parser.format_help().rstrip().split("\n")))
    rows = [
        (each.names[0], " ".join(each.names[1:]), each.summary) for each in dict.fromkeys(COMMANDS.values())
    ]
    return table(("command", "also", "what it does"), [*sorted(rows), *_OTHERS], name=0)


@command(
    "config",
    option("action", "", "what to do", choices=["show", "set"], nargs="?", default="show"),
    option("name", "NAME", "the setting", nargs="?"),
    option("value", "VALUE", "its new value", nargs="?"),
)
def config(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """Show the settings, or set one for this and later starts."""
    if flags.action == "set":
        if flags.value is None:
            raise CommandError(
                "config set needs a name and a value, as in: config set graph_recursion_depth 5"
            )
        settings.write(prompt.session.state_folder, flags.name, flags.value)
    return (line(f"{name}: {str(value).lower()}") for name, value in prompt.settings.items())


@command("version ver")
def version(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """Show the versions in the script's process."""
    yield line(f"tensordbg {tensordbg.__version__}")
    yield line(f"Python {platform.python_version()}")
    for title, module in [("NumPy", "numpy"), *((each.title, each.module) for each in SUPPORTED)]:
        yield from [line(f"{title} {sys.modules[module].__version__}")] if module in sys.modules else []


@command("exit quit")
def leave(prompt: Prompt, flags: Flags) -> list[Line]:
    """End the script."""
    prompt.motion = "exit"
    return []
