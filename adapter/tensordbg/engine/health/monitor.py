"""Takes training steps from the runtimes, as many as a share of the time allows."""

import contextlib
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from tensordbg.engine.health.figures import Figures, figures_of, spread_of_number
from tensordbg.engine.health.history import History, Sample
from tensordbg.engine.health.pins import Pins
from tensordbg.engine.retention import can_copy, size_of
from tensordbg.engine.values import Values
from tensordbg.tensors.device import Elements
from tensordbg.tensors.lazy import np

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine

P = ParamSpec("P")
T = TypeVar("T")

# Measuring earns this share of the time that passes, and can save up so many seconds.
_SHARE, _MOST_SAVED, _ENOUGH_TO_RESUME = 0.05, 3.0, 0.02


@dataclass(slots=True)
class Weight:
    """Each is an array or a framework's tensor that nothing will write to. None is unknown."""

    name: str
    before: object
    after: object = None
    gradient: object = None


@dataclass(eq=False, slots=True)
class Step:
    run: int
    weights: Sequence[Weight]
    loss: object = None
    # Of a loss scaler, by which the gradients are too large.
    scale: float = 1.0
    # Tells apart models whose parameters have the same names, and labels the later ones.
    model: tuple[Hashable, str] = (None, "")


class Health:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self.guard = engine.guard("training health")
        self._values = Values(engine.frameworks, None)
        self._lock = threading.RLock()
        self.history = History()
        self.pins = Pins(engine, self)
        # Hooks check this first.
        self.is_on = False
        self._readers: set[str] = set()
        self.notes: list[str] = []
        # Called when a run has ended, and then with True at the script's end.
        self.on_run_end: list[Callable[[bool], None]] = []
        self.threads = threading.local()
        self._saved, self._earned_until, self._is_resting = _MOST_SAVED, time.monotonic(), False
        self._models: dict[str, Hashable] = {}
        self._losses: dict[str, str] = {}
        self._unrecorded: dict[str, Sample] = {}

    def set_reader(self, reader: str, is_reading: bool) -> None:
        """It measures for as long as it has any."""
        if is_reading != (reader in self._readers):
            self._readers ^= {reader}
            was_on, self.is_on = self.is_on, bool(self._readers) and not self.guard.broken
            if self.is_on != was_on:
                self.threads = threading.local()
            self.pins.arm()

    def under_way(self, kind: Callable[[], T]) -> T:
        """A runtime's notes on this thread's open steps. A switch drops them, or they would have gaps."""
        notes: dict[Any, Any] = vars(self.threads).setdefault("notes", {})
        found: T = notes.get(kind) or notes.setdefault(kind, kind())
        return found

    def switch_off(self) -> None:
        self.guard.broken, self.is_on = True, False

    def is_due(self) -> bool:
        now = time.monotonic()
        self._saved = min(self._saved + (now - self._earned_until) * _SHARE, _MOST_SAVED)
        self._earned_until = now
        self._is_resting = self._saved < (_ENOUGH_TO_RESUME if self._is_resting else 0)
        return not (self._is_resting or self.guard.broken or self._engine.thread.is_looking)

    def refresh(self) -> None:
        """After a stop, the user is waiting for the next step's figures."""
        self._saved = _MOST_SAVED

    def measure(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        """All of a runtime's work goes through here: unseen by the script, guarded, and counted."""
        with self._timed(), self._engine.looking():
            return self._engine.host.untraced(lambda: self.guard.call(work, *args, **kwargs))

    def cannot_measure(self, why: str) -> None:
        self.notes += [why] * (why not in self.notes and len(self.notes) < 10)

    def may_copy(self, weights: Sequence[object]) -> bool:
        """Unless the user has asked for health itself, it must not be why memory runs out."""
        if self._readers != {"recording"}:
            return True
        views = [self._values.view(each) for each in weights if self._values.is_tensor_type(type(each))]
        if can_copy(2 * sum(size_of(each.spec) for each in views), not any(each.device for each in views)):
            return True
        self._engine.say_once("Training health is not recorded, for that would copy a large model.")
        self.set_reader("recording", False)
        return False

    def take(self, step: Step, is_whole: bool = True) -> None:
        """One that is not whole will come again. Until then its parameters show only if they are news."""
        sample = self.sample(step)
        if not (is_whole or sample.is_bad or sample.parameters.keys() - self.history.parameters.keys()):
            sample.parameters = {}
        self.add(sample)

    def sample(self, step: Step) -> Sample:
        parameters: dict[str, Figures] = {}
        model, label = step.model
        is_taken = any(self._models.setdefault(each.name, model) != model for each in step.weights)
        for weight in step.weights:
            if (before := self._elements(weight.before)) is not None:
                after, gradient = map(self._elements, (weight.after, weight.gradient))
                name = f"{label}: {weight.name}" if is_taken else weight.name
                parameters[name] = figures_of(before, after, gradient, step.scale)
        if (loss := self._elements(step.loss)) is None or loss.size != 1 or not parameters:
            return Sample(step.run, parameters)
        first = next(iter(parameters))
        title = self._losses.setdefault(first, f"loss of {first} …" if self._losses else "loss")
        return Sample(
            step.run, parameters, {title: spread_of_number(float(np.real(np.asarray(loss).item())))}
        )

    def add(self, sample: Sample) -> None:
        with self._lock:
            key = next(iter([*sample.parameters, *sample.curves]), "")
            earlier = self._unrecorded.pop(key, None)
            if not self.history.add(sample):
                self._unrecorded[key] = sample
                return
            for each in (earlier, sample) if earlier and sample.is_bad else (sample,):
                self._engine.recorder.take_sample(each)

    def end_run(self, number: int) -> None:
        for listener in self.on_run_end:
            listener(False)
        self.pins.evaluate(number)

    def finish(self) -> None:
        for listener in self.on_run_end if self.is_on else ():
            listener(True)
        while self._unrecorded:
            self._engine.recorder.take_sample(self._unrecorded.popitem()[1])

    def _elements(self, value: object) -> "Elements | None":
        return None if value is None else self._values.view_of_any(value).elements

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self._saved -= time.monotonic() - start
