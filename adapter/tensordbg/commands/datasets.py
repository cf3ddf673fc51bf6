"""`pd`."""

import reprlib
from collections.abc import Iterator, Mapping

from tensordbg.commands.layout import Printout
from tensordbg.commands.output import Line, line
from tensordbg.commands.prompt import Prompt
from tensordbg.commands.syntax import Flags, command, count, option, switch
from tensordbg.engine.datasets import USUAL_COUNT
from tensordbg.tensors.lazy import np
from tensordbg.tensors.text import SHOWN_AS_VALUES, counted, summary

# A larger tensor has only its summary, unless all is asked for.
_MOST_UNASKED = 64
_SHORTENED = reprlib.Repr()
_SHORTENED.maxstring = _SHORTENED.maxother = 200
_SHORTENED.maxlist = _SHORTENED.maxtuple = _MOST_UNASKED


@command(
    "pd print_dataset",
    option(
        "expression",
        "EXPRESSION",
        "a tf.data.Dataset, a PyTorch Dataset or DataLoader, or an iterator over one",
    ),
    option("-n --count", "COUNT", f"how many elements; {USUAL_COUNT} by default", count, default=USUAL_COUNT),
    switch("-a --all", "print every element of each tensor"),
    has_expression=True,
)
def print_dataset(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """Print a dataset's first elements, or an iterator's next ones, and leave it as it is."""
    found = prompt.session.preview(prompt.frame.context.evaluate(flags.expression), flags.count)
    for number, element in enumerate(found.elements):
        yield from _lines(prompt, f"[{number}]", element, flags.all)
    if found.error:
        yield line(found.error, "error")
    elif len(found.elements) < flags.count:
        yield line(f"It ends after {counted(len(found.elements), 'element')}.", "dim")
    if found.remark:
        yield line(found.remark, "dim")


def _lines(prompt: Prompt, path: str, value: object, shows_all: bool) -> Iterator[Line]:
    values = prompt.session.values
    if isinstance(value, Mapping) and value:
        for key, each in value.items():
            yield from _lines(prompt, f"{path}[{key!r}]", each, shows_all)
    elif isinstance(value, tuple | list) and not all(
        isinstance(each, int | float | str | bytes) for each in value
    ):
        for position, each in enumerate(value):
            yield from _lines(prompt, f"{path}[{position}]", each, shows_all)
    elif values.is_tensor_type(type(value)):
        view = values.view(value)
        yield [(path, "name"), (f"  {summary(view)}", "")]
        size = 0 if view.elements is None or view.parts else view.elements.size
        if size > SHOWN_AS_VALUES and (shows_all or size <= _MOST_UNASKED):
            yield from (
                [("    ", ""), *each]
                for each in Printout(np.asarray(view.elements)).lines(prompt.width - 4, True)
            )
    else:
        yield [(path, "name"), (f"  {repr(value) if shows_all else _SHORTENED.repr(value)}", "")]
