"""Summaries of any array, held to NumPy."""

import math
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tensordbg.tensors import statistics
from tensordbg.tensors.slices import PAGE, Page, slices
from tensordbg.tensors.text import summary
from tensordbg.tensors.view import view_of_array


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.array(np.nan), "f64[] nan"),
        (np.array([[1, 2], [3, 4]], np.uint8), "u8[2,2] [[1, 2], [3, 4]]"),
        (np.full(7, np.nan, np.float32), "f32[7] 7 NaN"),
        (np.array([0, 0, 0, 0, 0, np.inf, -np.inf]), "f64[7] 1 +Inf 1 -Inf others 0"),
        (np.array([1000.0] * 6 + [1000.5]), "f64[7] ∈[1000, 1000.5] μ=1000.1 σ=0.175 █▁▁▁▃"),
        (np.array([-1e308] * 4 + [1e308] * 4), "f64[8] ∈[-1e+308, 1e+308] μ=0 σ=1e+308 █▁▁▁█"),
        (np.array([2**62 + n for n in range(7)]), f"i64[7] ∈[{2**62}, {2**62 + 6}] μ=4.61e+18 σ=2 █▅▅▅█"),
        (np.array([complex(np.inf, np.nan), np.inf] + [1j] * 5), "c128[7] 1 NaN 1 Inf others |z| = 1"),
        (np.arange(-3, 4).astype(ml_dtypes.int4), "i4[7] ∈[-3, 3] μ=0 σ=2 █▅▅▅█"),
        (np.arange(7, dtype=">f4"), "f32[7] ∈[0, 6] μ=3 σ=2 █▅▅▅█"),
        (np.array(["中", "x" * 50]), f"str[2] ['中', '{'x' * 38}…]"),
        (np.array([None, [1]], object), "object[2] [None, [1]]"),
        (np.array(["2020-01-01"], "datetime64[D]"), "datetime64[D][1] [2020-01-01]"),
        (np.zeros(1, [("a", "i4"), ("b", "f4")]), "struct[1] [(0, 0.0)]"),
        (np.ma.masked_invalid([1.0, np.nan]), "f64[2] 1 masked [1.0]"),
        (np.broadcast_to(0.0, (2**20, 2**20)), "f64[1048576,1048576] too large to summarise; take a slice"),
    ],
)
def test_summary(array, expected):
    assert summary(view_of_array(array)) == expected


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    arrays.arrays(
        st.sampled_from([np.float16, np.float32, np.int8, np.int32]), arrays.array_shapes(max_side=9)
    ),
    st.sampled_from([3, 64, statistics.CHUNK]),
)
def test_statistics_equal_numpys(array, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(statistics, "CHUNK", chunk)
        found = statistics.measure(array.T[::-1])
    counts = [np.isnan(array), array == np.inf, array == -np.inf, array == 0]
    assert [found.nan, found.positive_inf, found.negative_inf, found.zeros] == [c.sum() for c in counts]
    finite = array[np.isfinite(array)].astype(np.float64)
    if finite.size:
        assert (found.minimum, found.maximum) == (finite.min(), finite.max())
        tolerance = 1e-12 * np.abs(finite).max()
        assert math.isclose(found.mean, finite.mean(), rel_tol=1e-9, abs_tol=tolerance)
        assert math.isclose(found.deviation, finite.std(), rel_tol=1e-9, abs_tol=tolerance)


def test_counts_are_exact_in_a_large_array_which_is_never_copied():
    array = np.ones((5000, 4000), np.float32).T
    array[17, 4321] = array[-1, -1] = np.nan
    array[2000, 3] = 2
    tracemalloc.start()
    text = summary(view_of_array(array))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert text.startswith("f32[4000,5000] 2 NaN ∈[1, 2] μ=1 ")
    assert peak < array.nbytes / 10


def test_pages_reach_every_element_once():
    def walk(children):
        assert len(children) <= PAGE
        for name, child in children:
            yield from walk(child.children()) if isinstance(child, Page) else [(name, child)]

    assert list(walk(slices(np.arange(10_123)))) == [(f"[{n}]", n) for n in range(10_123)]
