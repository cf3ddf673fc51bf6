"""Writing a file that the user has named."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from tensordbg.commands.syntax import CommandError
from tensordbg.store.files import replacing
from tensordbg.tensors.lazy import Array, np
from tensordbg.tensors.view import portable


@contextlib.contextmanager
def writing(name: str) -> Iterator[IO[bytes]]:
    path = Path(os.path.realpath(os.path.expanduser(name)))
    if path.exists() and not path.is_file():
        raise CommandError(f"Cannot write {name}: it is not a file.")
    try:
        with replacing(path, path.stat().st_mode & 0o777 if path.exists() else 0o666) as file:
            yield file
    except OSError as error:
        raise CommandError(f"Cannot write {name}: {error.strerror or error}.") from None


def save_array(name: str, array: Array) -> str:
    """Returns the file's name, which ends in .npy."""
    name = name if name.endswith(".npy") else f"{name}.npy"
    with writing(name) as file:
        np.save(
            file, np.array(array.tolist()) if array.dtype == object else portable(array), allow_pickle=False
        )
    return name
