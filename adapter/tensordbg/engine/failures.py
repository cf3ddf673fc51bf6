"""Tying an exception to the node that raised it, in case nothing catches it."""

from dataclasses import dataclass

from tensordbg.engine.watch import Watch
from tensordbg.graph.run import Execution

_ATTRIBUTE = "_tensordbg_failure"


@dataclass(eq=False)
class Failure:
    watch: Watch
    execution: Execution
    # What the user should know about the values that are shown.
    remark: str = ""

    def attach(self, error: BaseException) -> None:
        """The failure, with its run's values, lives as long as the exception does."""
        vars(error).setdefault(_ATTRIBUTE, self)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # The script may send its exception to a process that has no tensordbg.
        return type(None), ()


def failure_of(error: BaseException) -> Failure | None:
    """Frameworks raise a node's error again with more text, so this looks through such copies."""
    text, seen = str(error), set()
    cause: BaseException | None = error
    while cause and id(cause) not in seen:
        seen.add(id(cause))
        failure = vars(cause).get(_ATTRIBUTE)
        if isinstance(failure, Failure):
            return failure if cause is error or _gist(cause) in text else None
        cause = cause.__cause__ or cause.__context__
    return None


def _gist(error: BaseException) -> str:
    """The start of the message, without the tags that a framework fills in later."""
    return str(error).strip().partition("\n")[0].rpartition("}}")[2].strip()[:40]
