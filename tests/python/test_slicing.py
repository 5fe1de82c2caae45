"""A volume slices as the NumPy array that it holds does."""

import threading

import numpy as np
import pytest
from conftest import eventually
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from python.support import ON_GPU, needs_gpu, opened, padded, write

import brickcache

SHAPE = (37, 70, 99)
many = settings(max_examples=150, deadline=None, database=None, suppress_health_check=list(HealthCheck))

bounds = st.none() | st.integers(-110, 110) | st.sampled_from([2**70, -(2**70)])
wild_slices = st.builds(slice, bounds, bounds, bounds | st.integers(-3, 3))
wild_items = (
    st.integers(-40, 40) | wild_slices | st.sampled_from([None, ..., slice(None), np.uint8(3), np.array(-2)])
)
keys = hnp.basic_indices(SHAPE, allow_newaxis=True) | st.lists(wild_items, max_size=5).map(tuple)
lists = (
    st.lists(st.integers(-38, 38), max_size=4)
    | hnp.arrays("i1", (2, 2), elements=st.integers(-37, 36))
    | hnp.arrays(bool, st.sampled_from(SHAPE))
)


@pytest.fixture(scope="module", params=["u1", ">i2", "f4", "u8"])
def pair(request, cache, tmp_path_factory):
    path = tmp_path_factory.mktemp("volume") / "v.h5"
    data = write(path, SHAPE, request.param)
    return opened(cache, path), data.astype(data.dtype.newbyteorder("="))


def assert_same(read, data, key):
    try:
        expected = data[key]
    except (IndexError, ValueError) as error:
        # Of a step of zero and a wrong index, NumPy does not always tell of the first.
        no_step = any(isinstance(item, slice) and item.step == 0 for item in np.index_exp[key])
        with pytest.raises((IndexError, ValueError) if no_step else type(error)):
            read(key)
        return None
    got = read(key)
    np.testing.assert_array_equal(got, expected, strict=True)
    return got, expected


@many
@given(keys)
def test_basic_indices(pair, key):
    volume, data = pair
    if results := assert_same(volume.__getitem__, data, key):
        assert isinstance(results[0], np.ndarray) == isinstance(results[1], np.ndarray)


@many
@given(st.lists(wild_items, max_size=2), lists, st.integers(0, 2))
def test_one_list_or_mask_among_them(pair, items, listed, place):
    assert_same(pair[0].__getitem__, pair[1], (*items[:place], listed, *items[place:]))


@needs_gpu
@many
@given(keys)
def test_basic_indices_on_the_gpu(pair, key):
    assert_same(lambda key: pair[0].gpu[key].numpy(), pair[1], key)


@pytest.mark.parametrize(
    "key", [1.5, "z", True, [0.5], ([0], [0]), np.ones(SHAPE, bool), np.uint64(2**64 - 1)]
)
def test_other_indices_are_refused(pair, key):
    with pytest.raises(IndexError):
        pair[0][key]


def test_patches_are_zero_beyond_the_edge(pair):
    volume, data = pair
    corners = [(0, 0, 0), (-5, 60, 90), (30, -39, 31), (-150, 150, 0), (0, 0, 0)]
    expected = np.stack([padded(data, corner, (33, 40, 17)) for corner in corners])
    np.testing.assert_array_equal(volume.patches(corners, (33, 40, 17)), expected, strict=True)
    assert volume.patches([], 4).shape == (0, 4, 4, 4)
    if ON_GPU:
        np.testing.assert_array_equal(
            volume.gpu.patches(corners, (33, 40, 17)).numpy(), expected, strict=True
        )


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=needs_gpu)])
def test_batches_come_in_order_and_an_endless_source_is_read_only_a_little_ahead(pair, on_gpu):
    volume, data = pair
    threads, corner = threading.active_count(), np.zeros((1, 3), np.int64)

    def endless():
        while True:
            yield corner
            corner[0, 1] += 1

    batches = (volume.gpu if on_gpu else volume).batches(endless(), 20, ahead=2)
    for y, batch in zip(range(30), batches, strict=False):
        np.testing.assert_array_equal(np.from_dlpack(batch, device="cpu")[0], data[:20, y : y + 20, :20])
    assert corner[0, 1] == 29 + 2
    del batches
    eventually(lambda: threading.active_count() <= threads)


def test_a_batch_that_fails_raises_in_its_turn(pair):
    batches = pair[0].batches([[(0, 0, 0)], [(2**50, 0, 0)]], 2)
    assert next(batches).shape == (1, 2, 2, 2)
    with pytest.raises(brickcache.LimitError):
        next(batches)


def test_wrong_patches_are_refused(pair):
    for corners, shape in [([0, 0, 0], 4), ([(0.5, 0, 0)], 4), ([(0, 0, 0)], (4, 4)), ([(0, 0, 0)], -1)]:
        with pytest.raises(ValueError, match="must be"):
            pair[0].patches(corners, shape)
    with pytest.raises(brickcache.LimitError):
        pair[0].patches(np.full((1, 3), 2**64 - 1, np.uint64), 2)


def test_a_result_is_the_callers_own(pair):
    volume, data = pair
    volume[:8][...] = 0
    np.testing.assert_array_equal(np.asarray(volume), data)
