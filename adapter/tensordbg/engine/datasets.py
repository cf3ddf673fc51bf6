"""Datasets, shown as their stages and their first elements."""

from collections.abc import Iterator

from tensordbg.engine.engine import Engine
from tensordbg.engine.ports import NoPreview, Preview, Stage
from tensordbg.engine.presentation import Group, Row, Text

USUAL_COUNT, MOST_ELEMENTS = 5, 1000
_MOST_STAGES = 200


def preview(engine: Engine, dataset: object, count: int) -> Preview:
    """Raises `NoPreview`, or KeyboardInterrupt if it is cancelled."""
    kind = type(dataset)
    if not (framework := engine.frameworks.of_dataset_type(kind)):
        if isinstance(dataset, Iterator):
            raise NoPreview(
                f"A {kind.__name__} cannot be read without side effects: the script would miss what is taken."
            )
        raise NoPreview(
            f"A {kind.__name__} is neither a tf.data.Dataset nor a PyTorch Dataset or DataLoader."
        )
    if count > MOST_ELEMENTS:
        raise NoPreview(f"At most {MOST_ELEMENTS:,} elements can be previewed.")
    with engine.looking(), engine.tasks.running("Reading the dataset"):
        return framework.preview(dataset, count)


def summary(engine: Engine, dataset: object) -> str:
    """For example `range() → shuffle(100) → batch(32) i64[?]`."""
    stages = [stage for _, stage, depth in _stages(engine, dataset) if not depth]
    titles = [each.title for each in stages]
    titles = titles if len(titles) < 5 else [titles[0], "…", *titles[-2:]]
    return f"{' → '.join(titles)} {stages[-1].spec}".rstrip()


def rows(engine: Engine, dataset: object) -> list[Row]:
    """Nothing is read until `elements` is expanded."""

    def elements() -> list[Row]:
        try:
            found = preview(engine, dataset, USUAL_COUNT)
        except (NoPreview, KeyboardInterrupt) as problem:
            return [Row("not read", Text(str(problem) or "cancelled"))]
        notes = {
            "note": found.remark,
            "error": found.error,
            "end": "no elements" * (not found.elements and not found.error),
        }
        listed = [Row(f"[{n}]", each) for n, each in enumerate(found.elements)]
        return listed + [Row(name, Text(text)) for name, text in notes.items() if text]

    def stage_row(number: int, each: object, stage: Stage, depth: int) -> Row:
        inside = Group(stage.spec, lambda: rows(engine, each)[-1:])
        return Row(f"{number} {'↳ ' * depth}{stage.title}", Text(stage.spec) if each is dataset else inside)

    stages = [stage_row(number, *each) for number, each in enumerate(_stages(engine, dataset), 1)]
    return [*stages, Row("elements", Group(f"expand to read {USUAL_COUNT}", elements))]


def _stages(engine: Engine, dataset: object) -> list[tuple[object, Stage, int]]:
    """Sources first. A second input and what feeds it are one level deeper."""
    found, waiting = list[tuple[object, Stage, int]](), [(dataset, 0)]
    while waiting and len(found) < _MOST_STAGES:
        each, depth = waiting.pop()
        framework = engine.frameworks.of_dataset_type(type(each))
        stage = framework.stage(each) if framework else Stage(type(each).__name__)
        found.append((each, stage, depth))
        waiting += [(source, depth + bool(n)) for n, source in enumerate(stage.inputs)]
    return found[::-1]
