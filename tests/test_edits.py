"""Random edits of a text whose lines each know where they came from."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tensordbg.store.edits import follow

COMMON = ["    x = relu(x)", "    x = norm(x)", ""]
LINES = st.lists(st.one_of(st.none(), st.sampled_from(COMMON)), min_size=1, max_size=30)
EDITS = st.lists(st.tuples(st.sampled_from("idcm"), *[st.integers(0, 40)] * 3), max_size=4)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(LINES, EDITS, st.sampled_from([0, 100]))
def test_a_line_is_followed_or_dropped_and_never_mistaken(kinds, edits, padding):
    kinds = [None] * padding + kinds + [None] * padding
    old = [f"    y = f({n})" if kind is None else kind for n, kind in enumerate(kinds)]
    new = list(enumerate(old, 2))
    for number, (edit, at, length, to) in enumerate(edits):
        at, to = at + padding, to + padding
        taken = new[at : at + length % 5] if edit != "i" else []
        new[at : at + len(taken)] = [(None, f"    z = g({number})")] * (edit in "ic")
        new[to:to] = taken * (edit == "m")
    found = follow("\n".join(["def f(x):", *old]), "\n".join(["def f(x):", *(text for _, text in new)]))
    assert len(found.new) == len(found.old)
    for line, (origin, text) in enumerate(new, 2):
        if text in COMMON:
            assert line not in found.old or old[found.old[line] - 2] == text
        else:
            assert found.old.get(line) == origin


def test_equal_lines_go_with_their_neighbours():
    old = ["a = 1", "x = relu(x)", "b = 2", "x = relu(x)", "c = 3", "x = relu(x)", "d = 4"]
    new = ["new", "c = 3", "x = relu(x)", "d = 4", "new too", "a = 1", "x = relu(x)", "b = 2"]
    assert follow("\n".join(old), "\n".join(new)).old == {2: 5, 3: 6, 4: 7, 6: 1, 7: 2, 8: 3}
