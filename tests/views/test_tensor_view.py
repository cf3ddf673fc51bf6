import base64

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal

from dap_client import Refused
from tensordbg.tensors import heat
from tensordbg.tensors.plane import Plane
from tensordbg.tensors.view import view_of_array
from tensordbg.views import CannotShow
from tensordbg.views.tensor import TensorViewer

seeded = settings(derandomize=True, deadline=None, max_examples=150)
NAN = 250 + heat.NAN


def decoded(text, *shape):
    return np.frombuffer(base64.b64decode(text), np.uint8).reshape(shape)


def viewer_of(array, **options):
    viewer = TensorViewer()
    viewer.shown = viewer.show(view_of_array(np.asarray(array)), "x", 0, **options)
    return viewer


@seeded
@given(st.data())
def test_every_cell_is_the_element_at_its_index_and_is_found(data):
    shape = data.draw(arrays.array_shapes(min_dims=0, max_dims=4, max_side=4))
    whole = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    index = data.draw(arrays.basic_indices(shape, allow_newaxis=False))
    parts = index if isinstance(index, tuple) else (index,)
    text = ",".join(
        f"{p.start}:{p.stop}:{p.step}" if isinstance(p, slice) else "..." if p is ... else str(p)
        for p in parts
    )
    roles = data.draw(st.dictionaries(st.integers(0, 3), st.sampled_from(["rows", "columns"])))
    plane = Plane(whole, text, roles)
    assert_array_equal(plane.part, whole[index])
    assert sorted(plane.cells.flat) == sorted(plane.part.flat)
    cells = list(np.ndindex(plane.cells.shape))
    for cell in cells[:30]:
        assert (
            whole[tuple(plane.index_of(*cell))] == plane.cells[cell]
            and plane.cell_of(plane.index_of(*cell)) == cell
        )
        for step in (1, -1):
            order = cells[::step]
            after = order[order.index(cell) + 1 :] + order[: order.index(cell) + 1]
            assert plane.find(lambda x: x % 3 == 1, cell, step) == next(
                (c for c in after if plane.cells[c] % 3 == 1), None
            )


@seeded
@given(st.data())
def test_a_block_has_the_mean_and_the_worst_mark_of_its_elements(data):
    values = st.sampled_from([0.0, 1.0, -2.0, 2.0**127, np.nan, np.inf, -np.inf] + [0.5] * 20)
    cells = data.draw(
        arrays.arrays(np.float32, arrays.array_shapes(min_dims=2, max_dims=2, max_side=40), elements=values)
    )
    block = data.draw(st.tuples(*[st.sampled_from([1, 2, 8, 64])] * 2))
    means, marks = heat.reduce(cells, block, [(0.9, 1.1)])
    for row, column in np.ndindex(marks.shape):
        part = cells[row * block[0] :, column * block[1] :][: block[0], : block[1]]
        kinds = [
            True,
            (part == 1).any(),
            (part == -np.inf).any(),
            (part == np.inf).any(),
            np.isnan(part).any(),
        ]
        assert marks[row, column] == np.flatnonzero(kinds)[-1] and np.isfinite(means[row, column])
        if np.abs(part).max() < 9:
            assert_allclose(means[row, column], part.mean(), atol=1e-6)


@pytest.mark.parametrize("shape", [(3001, 2999), (9_000_001,), (7, 11, 401, 293), (3_000_001, 3)])
def test_one_nan_shows_at_every_zoom_and_one_request_reaches_it(shape):
    array = np.ones(shape, np.float32)
    index = [int(size * 0.77) for size in shape]
    array[tuple(index)] = np.nan
    viewer = viewer_of(array)
    found = viewer.find("nan", 0, 0, 1)
    assert found["text"] == f"{index} = nan"
    for zoom in (1, 2, 7, 100):
        rows, columns = (-(-viewer.shown[side] // zoom) for side in ("rows", "columns"))
        top, left = max(found["row"] - rows + 1, 0), max(found["column"] - columns + 1, 0)
        picture = viewer.heat(top, left, rows, columns, 200, 300)
        colours = decoded(picture["colours"], -1, picture["width"])
        where = [
            (found["row"] - picture["top"]) // picture["block"][0],
            (found["column"] - picture["left"]) // picture["block"][1],
        ]
        assert np.argwhere(colours == NAN).tolist() == [where] and colours.size <= 201 * 301


def test_images_histograms_and_other_types():
    batch = np.random.default_rng(0).integers(256, size=(5, 3, 6, 8), dtype=np.uint8)
    for array, channels, label in (
        (batch, "first", "[3,:,:,:]"),
        (batch.transpose(0, 2, 3, 1), "last", "[3,:,:,:]"),
    ):
        page = viewer_of(array, index="1:").images("", 0, 400, 600)
        assert (page["channels"], page["count"], page["tiles"][2]["label"]) == (channels, 4, label)
        assert_array_equal(decoded(page["tiles"][2]["pixels"], 6, 8, 4)[..., :3], batch[3].transpose(1, 2, 0))
    maps = np.zeros((2, 40, 999, 999), np.float16)
    maps[1, 3, 500, 1] = np.nan
    page = viewer_of(maps[:, :5]).images("first", 8, 130, 300)
    assert [(t["label"], int(decoded(t["marks"], -1).sum())) for t in page["tiles"]] == [
        ("[1,3,:,:]", heat.NAN),
        ("[1,4,:,:]", 0),
    ]

    values = np.random.default_rng(0).normal(size=5000)
    assert viewer_of([*values, np.nan]).histogram()["counts"] == np.histogram(values, 60)[0].tolist()
    bins = viewer_of([3, 5, 5, 6]).histogram()
    assert dict(zip(bins["labels"], bins["counts"], strict=True)) == {"3": 1, "4": 0, "5": 2, "6": 1}
    assert viewer_of([2**63 - 1, 0]).grid(0, 0, 9, 9)["texts"] == [["9223372036854775807"], ["0"]]
    assert viewer_of(np.float32([0.1, 1 / 3])).grid(0, 0, 9, 9)["texts"] == [["0.1"], ["0.33333334"]]
    assert (
        viewer_of([[True, False]]).heat(0, 0, 1, 2, 9, 9)["colours"]
        == base64.b64encode(bytes([250, 0])).decode()
    )
    assert viewer_of(["<b>", "\x1b"]).grid(0, 0, 9, 9)["texts"] == [["'<b>'"], [r"'\x1b'"]]
    assert viewer_of([1j, 3 + 4j], ranges="[5,5]").find("range", 0, 0, 1)["text"] == "[1] = 3+4j"
    assert viewer_of(2.5).cell(0, 0)["text"] == "[] = 2.5"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"index": "[9]"}, "does not fit the shape"),
        ({"index": "0,0,0"}, "too many indices"),
        ({"index": "print(1)"}, "not a slice"),
        ({"index": "::0"}, "does not fit"),
        ({"index": "1:1"}, "no element"),
        ({"roles": {"0": 7}}, "no index 7"),
        ({"ranges": "2"}, "not a range"),
        ({"difference": True}, "No earlier value"),
    ],
)
def test_bad_settings_say_why(options, message):
    with pytest.raises(CannotShow, match=message):
        viewer_of(np.zeros((2, 3)), **options)


def test_a_broadcast_beyond_the_limit_needs_a_slice():
    huge = np.broadcast_to(np.float32(1), (1 << 20, 1 << 20))
    with pytest.raises(CannotShow, match="too many"):
        viewer_of(huge)
    assert viewer_of(huge, index="5, :9").shown["summary"] == "f32[9] all 1"


@pytest.mark.xdist_group("pytorch")
def test_it_follows_its_expression_through_writes_and_steps(shared_sessions, python, folder):
    d = shared_sessions("pytorch", python)
    script = d.write_script("""
        import torch
        x = torch.tensor([[1.0, -torch.inf], [3.0, 4.0]], dtype=torch.bfloat16)
        for _ in range(2):
            x.mul_(2)  # @double
        y = x + 1
        z = y * 3  # @last
    """)

    def ask(action, subject=None, **arguments):
        return d.request(
            "tensorView",
            panel=1,
            action=action,
            subject=subject,
            arguments=arguments,
            frameId=d.frames[0]["id"],
        )

    def texts():
        return ask("grid", top=0, left=0, rows=9, columns=9)["texts"]

    d.start(script, "double", {"line": "last", "condition": "$run"}).stop()
    assert ask("show", {"expression": "x"})["summary"].startswith("bf16[2,2] 1 -Inf")
    assert "NameError" in ask("show", {"expression": "nope"})["problem"]
    assert ask("show", {"expression": "torch"})["problem"] == "It is a module, not a tensor."
    d.go()
    assert ask("cell", row=0, column=0) == {"problem": "The script has gone on."}
    assert ask("show", {"expression": "x"}, difference=True)["notes"] == [
        "This is the difference from the previous stop."
    ]
    assert texts() == [["1.0", "0.0"], ["3.0", "4.0"]]
    ask("show", {"reference": d.evaluate("x")["variablesReference"]}, index="1")
    assert (
        ask("locate", text="1, -1")["text"] == "[1, 1] = 8.0"
        and "outside" in ask("locate", text="0 0")["problem"]
    )
    ask("save", path=str(folder / "行"))
    assert np.load(folder / "行.npy").tolist() == [6, 8]
    assert "Cannot write" in ask("save", path=str(folder / "no" / "x"))["problem"]
    d.go()
    ask("show", {"expression": "$out"}, index="1")
    assert texts() == [["39.0"], ["51.0"]]
    d.go("stepBack")
    ask("show", {"expression": "$out"}, index="1", difference=True)
    assert texts() == [["-26.0"], ["-34.0"]]
    with pytest.raises(Refused, match="no action"):
        ask("release")
    d.clear_and_finish()
