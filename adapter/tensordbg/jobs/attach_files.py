"""The attach configuration that `--listen` writes. It holds the token, so only its owner can read it."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tensordbg.jobs.channel import Address
from tensordbg.store import files


@contextlib.contextmanager
def offered(state_folder: Path, address: Address, token: str, script: str) -> Iterator[Path]:
    """It goes into a temporary folder if the state folder cannot be written."""
    configuration = {
        "name": f"tensordbg: {os.path.basename(script)}",
        "type": "tensordbg",
        "request": "attach",
        "connect": {"host": address[0], "port": address[1]},
        "token": token,
        "pathMappings": [{"localRoot": "${workspaceFolder}", "remoteRoot": os.getcwd()}],
    }

    def write_in(folder: Path) -> Path:
        with files.replacing(path := _path(files.prepare(folder), address[1])) as file:
            file.write(f"{json.dumps(configuration, indent=2)}\n".encode())
        return path

    with contextlib.ExitStack() as stack:
        try:
            path = write_in(state_folder)
        except OSError:
            path = write_in(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tensordbg-"))))
        stack.callback(path.unlink, missing_ok=True)
        yield path


def token_for(state_folder: Path, port: int) -> str | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads(_path(state_folder, port).read_bytes())["token"])
    return None


def _path(state_folder: Path, port: int) -> Path:
    return state_folder / f"attach-{port}.json"
