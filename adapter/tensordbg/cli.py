"""The command line. Each command imports what it needs, so that `dap` starts quickly."""

from collections.abc import Callable
from typing import Annotated

import typer

import tensordbg
from tensordbg.checks.settings import CHECKS

app = typer.Typer(help=tensordbg.__doc__, no_args_is_help=True, add_completion=False)

_TAKES_SCRIPT = {"allow_interspersed_args": False, "ignore_unknown_options": True}
_Command = Annotated[
    list[str], typer.Argument(metavar="SCRIPT [ARGS]...", help="What follows the script is its own.")
]
_IsModule = Annotated[bool, typer.Option("-m", help="The script is a module's name, as with python -m.")]
_Python = Annotated[str | None, typer.Option(help="The model's interpreter. Default: python on PATH.")]
_Checks = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help=f"Switch a check on: {', '.join(CHECKS)}.")
]
_NoChecks = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Switch one off. Only nonfinite is on by default.")
]
_Ignored = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Silence findings at these nodes.")]
_Record = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="Record the graph, each run's health, and any finding there."),
]
_RecordRuns = Annotated[
    str | None, typer.Option(metavar="RUNS", help="Keep these runs in full, as in all, 1-3,7 or %100.")
]
_RecordNodes = Annotated[
    list[str] | None, typer.Option(metavar="GLOB", help="Keep these nodes' tensors: by default in all runs.")
]
_RecordBudget = Annotated[
    int | None, typer.Option(metavar="MIB", help="Beyond this, the oldest runs go. Default: 10240.")
]


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"tensordbg {tensordbg.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def dap() -> None:
    """Serve the Debug Adapter Protocol on standard input and output. The editor runs this."""
    from tensordbg.dap.server import serve

    serve()


@app.command()
def lsp() -> None:
    """Serve the Language Server Protocol on standard input and output. The editor runs this."""
    from tensordbg.lsp.server import serve

    serve()


@app.command(context_settings=_TAKES_SCRIPT)
def run(
    command: _Command,
    module: _IsModule = False,
    python: _Python = None,
    check: _Checks = None,
    no_check: _NoChecks = None,
    ignore: _Ignored = None,
    record: _Record = None,
    record_runs: _RecordRuns = None,
    record_nodes: _RecordNodes = None,
    record_budget: _RecordBudget = None,
    listen: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT", help="Wait for an editor to attach, with no prompt.")
    ] = None,
    on_finding: Annotated[
        bool, typer.Option("--on-finding", help="With --listen, run at once, and wait only at a finding.")
    ] = False,
) -> None:
    """Debug a script at a prompt, with tfdbg's commands. When piped, they come from standard input."""
    from tensordbg.terminal import listening, running
    from tensordbg.terminal.starting import Script

    recording = (record, record_runs, record_nodes or [], record_budget)
    script = Script(command, module, python, check or [], no_check or [], ignore or [], recording)
    if on_finding and listen is None:
        raise typer.BadParameter("It needs --listen PORT.", param_hint="--on-finding")
    _exit_with(
        lambda: (
            running.debug_script(script) if listen is None else listening.listen(script, listen, on_finding)
        )
    )


@app.command(context_settings=_TAKES_SCRIPT)
def check(
    command: _Command,
    module: _IsModule = False,
    python: _Python = None,
    check: _Checks = None,
    no_check: _NoChecks = None,
    ignore: _Ignored = None,
    record: _Record = None,
    record_runs: _RecordRuns = None,
    record_nodes: _RecordNodes = None,
    record_budget: _RecordBudget = None,
    json: Annotated[str | None, typer.Option(metavar="FILE", help="Write the findings there too.")] = None,
) -> None:
    """Run a script unattended, and end it at the first finding.

    Exits with 0 if it is clean, 1 for a finding, 2 for a wrong call, and 3 if it failed or went unwatched.
    """
    from tensordbg.terminal.checking import check_script
    from tensordbg.terminal.starting import Script

    recording = (record, record_runs, record_nodes or [], record_budget)
    script = Script(command, module, python, check or [], no_check or [], ignore or [], recording)
    _exit_with(lambda: check_script(script, json))


@app.command("open")
def open_recording(
    path: Annotated[
        str, typer.Argument(help="Also a tfdbg dump, a Debugger V2 folder or a MindSpore print file.")
    ],
    python: Annotated[
        str | None, typer.Option(help="An interpreter that has TensorFlow, for its dumps.")
    ] = None,
) -> None:
    """Debug a recording at the prompt. It needs neither the framework nor the script."""
    from tensordbg.terminal.running import debug
    from tensordbg.terminal.starting import opening_command

    _exit_with(lambda: debug(lambda address: opening_command(path, python, address)))


@app.command()
def diff(
    a: str,
    b: str,
    rtol: Annotated[float, typer.Option(min=0, help="The tolerance, relative to the elements' size.")] = 1e-4,
    atol: Annotated[float, typer.Option(min=0, help="Added to the tolerance.")] = 0.0,
    ignore: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Pass over these nodes.")] = None,
    runs: Annotated[
        tuple[int, int] | None, typer.Option(metavar="N M", help="Compare only A's run N with B's run M.")
    ] = None,
) -> None:
    """Find the first node at which two recordings differ.

    Exits with 0 if they are the same, 1 if they differ, 2 for a wrong call, and 3 with no tensor to compare.
    """
    from tensordbg.tensors.difference import Tolerance
    from tensordbg.terminal import diffing

    _exit_with(lambda: diffing.diff([a, b], Tolerance(rtol, atol), ignore or [], runs))


def _exit_with(work: Callable[[], int]) -> None:
    from tensordbg.store.recording_folder import BadRecording
    from tensordbg.terminal.starting import CannotStart

    try:
        raise typer.Exit(work())
    except (CannotStart, BadRecording) as problem:
        typer.echo(problem, err=True)
        raise typer.Exit(2) from None


_Editor = Annotated[str | None, typer.Option(help="The editor's command. Default: found on PATH.")]
_EditorArguments = Annotated[
    list[str] | None, typer.Argument(help="After --, options for the editor, such as --profile NAME.")
]


@app.command()
def install_extension(editor: _Editor = None, editor_arguments: _EditorArguments = None) -> None:
    """Put the bundled extension into VS Code."""
    from tensordbg.environment import editor as editors

    try:
        path = editors.install_extension(editor, editor_arguments or [])
    except editors.EditorProblem as problem:
        typer.echo(problem, err=True)
        raise typer.Exit(1) from None
    typer.echo(f"Installed the extension with {path}. Open a Python file and press F5.")


@app.command()
def doctor(python: _Python = None, editor: _Editor = None, editor_arguments: _EditorArguments = None) -> None:
    """Explain the set-up. Exits with 1 if something needs mending."""
    from tensordbg.environment.doctor import Level, examine

    findings = list(examine(python, editor, editor_arguments or []))
    for finding in findings:
        typer.echo(f"{finding.level:7}  {finding.text}")
    raise typer.Exit(1 if any(finding.level is Level.PROBLEM for finding in findings) else 0)
