"""Native values that are tensors: a framework's, an array, a vector, or a pointer with a length."""

import asyncio
import math
import mmap
import re

from tensordbg.graph.run import Tensor
from tensordbg.native import memory
from tensordbg.native.layouts import READERS, Layout, Unreadable
from tensordbg.native.mi import GdbError
from tensordbg.native.target import Target
from tensordbg.tensors.lazy import np
from tensordbg.tensors.view import Spec

# In bytes: the most that is copied from the host's memory, and through gdb from a GPU's.
MOST_COPIED, MOST_FROM_DEVICE = 2 << 30, 16 << 20
_ELEMENTS = {
    "float": "float32",
    "double": "float64",
    "bool": "bool",
    "_Bool": "bool",
    "signed char": "int8",
    "char": "int8",
}
_ELEMENTS |= {
    "unsigned char": "uint8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "long long": "int64",
}
_ELEMENTS |= {f"unsigned {name}": f"u{_ELEMENTS[name]}" for name in ("short", "int", "long", "long long")}
_ELEMENTS |= dict.fromkeys(("c10::Half", "Eigen::half", "__half", "_Float16"), "float16")
_ELEMENTS |= dict.fromkeys(("c10::BFloat16", "Eigen::bfloat16", "__nv_bfloat16"), "bfloat16")
_ELEMENTS |= {
    f"{space}::complex<{part}>": f"complex{bits}"
    for space in ("std", "c10")
    for part, bits in (("float", 64), ("double", 128))
}
_VIEWS = re.compile(r"(c10|at)::(IntArrayRef|TensorList|ArrayRef<.*>)")
_DECORATION = re.compile(r"\b(const|volatile|struct|class|(__)?restrict(__)?)\b|@\w+|&")


def bare(kind: str) -> str:
    return " ".join(_DECORATION.sub("", kind).split())


def is_known(kind: str) -> bool:
    return kind in READERS or bool(_VIEWS.fullmatch(kind))


def with_length(expression: str) -> list[str] | None:
    """The pointer and the sizes, from `p,rows,columns` or gdb's own `*p@n`."""
    if found := re.fullmatch(r"\s*\*([^@]+)@([^@]+)", expression):
        return list(found.groups())
    parts, depth = [""], 0
    for character in expression:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return parts if parts[1:] and not re.search(r"[\"']|<.*,.*>", expression) else None


async def at_pointer(target: Target, pointer: str, sizes: list[str]) -> Tensor:
    shape = tuple([await target.gdb.number(each) for each in sizes])
    if min(shape) < 0:
        raise GdbError(f"The length {min(shape)} is negative.")
    if found := await _numbers(target, f"({pointer})[0]", shape):
        return found
    raise GdbError(f"{pointer.strip()} does not point to numbers.")


async def as_tensor(target: Target, expression: str, kind: str) -> Tensor | None:
    """None for any other value."""
    kind = bare(kind)
    if read := READERS.get(kind.removesuffix(" *")):
        address = await target.gdb.number(expression if kind.endswith("*") else f"&({expression})")
        try:
            return await _tensor(target, expression, read(target.process, address)) if address else None
        except Unreadable as why:
            return Tensor(expression, Spec("", None), absence=str(why))
        except OSError:
            return Tensor(expression, Spec("", None), absence="not a valid tensor")
    if (axes := re.fullmatch(r"([^(*]*?) ?((?:\(\))?(?:\[\d+\])+)", kind)) and axes[1] != "char":
        shape = tuple(map(int, re.findall(r"\d+", axes[2])))
        return await _numbers(target, f"({expression}){'[0]' * len(shape)}", shape)
    if sequence := await elements_of(target, expression, kind):
        return await _numbers(target, f"{sequence[0]}[0]", (sequence[1],))
    return None


async def elements_of(target: Target, expression: str, kind: str) -> tuple[str, int] | None:
    """Of a vector, or of PyTorch's view of one: the pointer to them, and their number."""
    if re.fullmatch(r"std::vector<(?!bool).*>", bare(kind)):
        start = f"({expression})._M_impl._M_start"
        return start, max(await target.gdb.number(f"({expression})._M_impl._M_finish - {start}"), 0)
    if _VIEWS.fullmatch(bare(kind)):
        return f"({expression}).Data", max(await target.gdb.number(f"({expression}).Length"), 0)
    return None


async def _numbers(target: Target, first: str, shape: tuple[int, ...]) -> Tensor | None:
    # Unlike `whatis`, this sees through every typedef.
    described = (await target.gdb.console(f"ptype/rmt {first}")).removeprefix("type = ")
    dtype = _ELEMENTS.get(bare(re.split(r" \{| : | \[with|\n", described)[0]))
    return (
        await _tensor(target, first, Layout(dtype, shape, await target.gdb.number(f"&{first}")))
        if dtype
        else None
    )


async def _tensor(target: Target, name: str, layout: Layout) -> Tensor:
    spec, dtype = Spec(layout.dtype, layout.shape), np.dtype(layout.dtype.replace("bfloat16", "uint16"))
    count = math.prod(layout.shape)
    if count and layout.strides:
        count = 1 + sum(
            (size - 1) * stride for size, stride in zip(layout.shape, layout.strides, strict=True)
        )
    start, size = layout.offset * dtype.itemsize, count * dtype.itemsize
    if size and layout.room is not None and start + size > layout.room:
        return Tensor(name, spec, absence="not allocated")
    try:
        data = await _read(target, layout.address + start, size, bool(layout.device))
    except Unreadable as why:
        return Tensor(name, spec, absence=f"{why} {layout.device}".strip())
    flat = np.frombuffer(data, dtype)
    flat = (flat.astype(np.uint32) << 16).view(np.float32) if layout.dtype == "bfloat16" else flat
    strides = tuple(each * flat.itemsize for each in layout.strides) if layout.strides and size else None
    return Tensor(name, spec, np.ndarray(layout.shape, flat.dtype, flat, strides=strides))


async def _read(target: Target, address: int, size: int, is_on_device: bool) -> bytes | mmap.mmap:
    if size > MOST_COPIED:
        raise Unreadable(f"too large to copy: the limit is {MOST_COPIED >> 30} GiB")
    try:
        if not is_on_device:
            return await asyncio.to_thread(memory.read, target.process, address, size)
    except OSError:
        pass
    if size <= MOST_FROM_DEVICE:
        # cuda-gdb reads a GPU's memory while a thread there has the focus.
        try:
            [block] = (await target.gdb.ask("-data-read-memory-bytes", f"(@generic char *) {address}", size))[
                "memory"
            ]
            if len(data := bytes.fromhex(block["contents"])) == size:
                return data
        except (GdbError, ValueError):
            pass
    raise Unreadable("in memory that cannot be read from here")
