"""The figures over the runs. The longer the training, the wider apart are those that are kept."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from tensordbg.engine.health.figures import Figures, Spread

T = TypeVar("T", bound=Figures | Spread)
MOST_POINTS = 500
# In a script that makes new models for ever, the oldest go.
_MOST_SERIES = 5000


class Series(Generic[T]):
    def __init__(self) -> None:
        # Replaced, never edited: another thread reads it. The last is the latest, whatever its distance.
        self.points: list[tuple[int, T]] = []
        self._distance = 1
        self._is_last_kept = True

    def add(self, run: int, value: T) -> bool:
        """Whether it stays once there is a later one. So does the first NaN or Inf, and what led to it."""
        if self.points and run < self.points[-1][0]:
            self.points = sorted((dict(self.points) | {run: value}).items())[-MOST_POINTS - 1 :]
            return True
        points = self.points[:-1] if self.points and self.points[-1][0] == run else self.points
        turns_bad = bool(value.nonfinite) and not (points and points[-1][1].nonfinite)
        if not (self._is_last_kept or turns_bad or points is not self.points):
            points = points[:-1]
        self._is_last_kept = turns_bad or not points or run - points[-1][0] >= self._distance
        if len(points) >= MOST_POINTS:
            first_bad = next((n for n, (_, each) in enumerate(points) if each.nonfinite), 0)
            points = [each for n, each in enumerate(points) if n % 2 == 0 or n == first_bad]
            self._distance = max(2 * (run - points[0][0]) // MOST_POINTS, 1)
        self.points = [*points, (run, value)]
        return self._is_last_kept


@dataclass
class Sample:
    run: int
    parameters: Mapping[str, Figures] = field(default_factory=dict)
    # The losses, and the pinned tensors.
    curves: Mapping[str, Spread] = field(default_factory=dict)

    @property
    def is_bad(self) -> bool:
        return any(f.nonfinite for f in self.parameters.values()) or any(
            s.nonfinite for s in self.curves.values()
        )

    def record(self) -> dict[str, Any]:
        """For a recording's journal. JSON has no NaN or Inf, so those are strings."""

        def plain(rows: Mapping[str, tuple[Any, ...]]) -> dict[str, list[object]]:
            return {
                name: [n if n is None or n - n == 0 else str(n) for n in row] for name, row in rows.items()
            }

        return {
            "kind": "training",
            "run": self.run,
            "parameters": plain(self.parameters),
            "curves": plain(self.curves),
        }

    @staticmethod
    def read(record: Mapping[str, Any]) -> "Sample":
        """Raises what a damaged record leads to."""

        def numbers(row: list[Any], required: int) -> list[Any]:
            return [
                n if type(n) is int or (n is None and at >= required) else float(n)
                for at, n in enumerate(row)
            ]

        parameters = {name: Figures(*numbers(row[:8], 4)) for name, row in record["parameters"].items()}
        curves = {name: Spread(*numbers(row[:4], 4)) for name, row in record["curves"].items()}
        return Sample(int(record["run"]), parameters, curves)


class History:
    def __init__(self) -> None:
        self.parameters: dict[str, Series[Figures]] = {}
        self.curves: dict[str, Series[Spread]] = {}
        self.changes = 0

    def add(self, sample: Sample) -> bool:
        """Whether any of it stays."""
        tables: list[tuple[dict[str, Series[Any]], Mapping[str, Any]]] = [
            (self.parameters, sample.parameters),
            (self.curves, sample.curves),
        ]
        stays = False
        for table, values in tables:
            for name, value in values.items():
                stays |= (series := table.get(name) or Series()).add(sample.run, value)
                table[name] = series
            while len(table) > _MOST_SERIES:
                del table[next(iter(table))]
        self.changes += bool(sample.parameters)
        return stays
