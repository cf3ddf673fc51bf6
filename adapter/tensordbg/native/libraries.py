"""The process's libraries. gdb reads the symbols of only those that a breakpoint or a stack needs."""

import contextlib
import functools
import mmap
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from tensordbg.native.mi import Json
from tensordbg.native.target import Target

# In bytes. Reading a larger library's symbols takes a noticeable time.
_LARGE = 50 << 20
_INTERPRETER = re.compile(r"(lib)?python[\d.]*[dt]?(\.so.*)?")
_SYSTEM = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")


def is_interpreter(path: str) -> bool:
    return bool(_INTERPRETER.fullmatch(os.path.basename(path)))


class Library:
    def __init__(self, path: str, is_read: bool = False) -> None:
        self.path, self.name, self.is_read = path, os.path.basename(path), is_read

    @property
    def has_lines(self) -> bool:
        return ".debug_info" in self._sections or self._has_debug_file

    def may_have_source(self, name: str) -> bool:
        if self._has_debug_file or (self.has_lines and self._sections[".debug_info"] is None):
            return True
        return self.has_lines and self._has(f"{name}\0", ".debug_line", ".debug_line_str", ".debug_str")

    def was_built_from(self, name: str) -> bool:
        """Unless it is stripped, it names its sources even without debug information."""
        return self._has(f"\0{name}\0", ".strtab")

    def may_have_function(self, name: str) -> bool:
        words = re.findall(r"\w+", re.sub(r"\(anonymous namespace\)|<.*>|\([^()]*\)( const)?$", "", name))
        tables = (".dynstr", ".strtab", ".debug_str")
        mangled = (self._has(f"{len(word)}{word}", *tables) for word in reversed(words))
        return bool(words) and (
            all(mangled) or (self._has(f"{words[-1]}\0", *tables) and (self.has_lines or not words[1:]))
        )

    def exported(self, pattern: str) -> list[str]:
        with self._contents() as data:
            span = self._sections.get(".dynstr") or (0, 0)
            return [
                each.decode()
                for each in (
                    found[1] for found in re.compile(f"({pattern})\0".encode()).finditer(data, *span)
                )
            ]

    @property
    def _has_debug_file(self) -> bool:
        return ".gnu_debuglink" in self._sections and not self.path.startswith(_SYSTEM)

    @functools.cached_property
    def _sections(self) -> dict[str, tuple[int, int] | None]:
        """Where each is in the file, unless it is compressed."""
        try:
            with open(self.path, "rb") as file:
                elf = ELFFile(file)
                names: Any = elf.get_section(elf.get_shstrndx())
                # Only the headers: the library's own section objects parse their contents.
                headers = map(elf._get_section_header, range(elf.num_sections()))
                return {
                    names.get_string(each["sh_name"]): None
                    if each["sh_flags"] & SH_FLAGS.SHF_COMPRESSED
                    else (each["sh_offset"], each["sh_offset"] + each["sh_size"])
                    for each in headers
                }
        except (OSError, ELFError):
            return {}

    def _has(self, text: str, *sections: str) -> bool:
        with self._contents() as data:
            return any(
                data.find(os.fsencode(text), *span) >= 0 for span in map(self._sections.get, sections) if span
            )

    @contextlib.contextmanager
    def _contents(self) -> Iterator[mmap.mmap | bytes]:
        with contextlib.ExitStack() as stack:
            data: mmap.mmap | bytes = b""
            with contextlib.suppress(OSError, ValueError), open(self.path, "rb") as file:
                data = stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            yield data


class Libraries:
    def __init__(self, target: Target, show_work: Callable[[str], AbstractContextManager[None]]) -> None:
        self._target, self._gdb, self._show_work = target, target.gdb, show_work
        # By their real paths.
        self.all: dict[str, Library] = {}
        self._new: list[str] = []
        self._real_paths: dict[str, str] = {}
        self._searched: list[str] = []

    def on_notice(self, name: str, facts: Json) -> None:
        if name == "library-loaded":
            self._new.append(facts["target-name"])
        elif name == "library-unloaded":
            self.all.pop(self._real_paths.pop(facts["target-name"], ""), None)

    def add_program(self, path: str) -> None:
        self.all[os.path.realpath(path)] = Library(path, is_read=True)

    async def take_new(self) -> list[Library]:
        names, self._new, new = self._new, [], []
        for name in names:
            path = os.path.join(os.path.realpath(f"/proc/{self._target.process}/cwd"), name)
            # gdb would look for `./libop.so` in its own folder.
            if not os.path.isabs(name) and (folder := os.path.dirname(path)) not in self._searched:
                self._searched.insert(0, folder)
                await self._gdb.console(f"set solib-search-path {':'.join(self._searched)}")
            real = self._real_paths[name] = os.path.realpath(path)
            new.append(self.all.setdefault(real, Library(path)))
        return new

    async def read(self, libraries: Iterable[Library]) -> bool:
        """Whether any had not been read."""
        unread = [each for each in libraries if not each.is_read]
        for library in unread:
            library.is_read = True
            is_large = os.path.exists(library.path) and os.path.getsize(library.path) > _LARGE
            with (
                self._show_work(f"Reading the symbols of {library.name}")
                if is_large
                else contextlib.nullcontext()
            ):
                pattern = re.sub(r"\W+", ".*", library.name, flags=re.ASCII)
                await self._gdb.console(f"sharedlibrary /{pattern}$")
        return bool(unread)
