"""Padded patches against NumPy's `pad`, and resampled ones against SciPy."""

import os

import h5py
import numpy as np
import pytest
from conftest import daemon, eventually
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from python.support import needs_gpu, opened, padded, write
from scipy.ndimage import affine_transform, map_coordinates
from scipy.spatial.transform import Rotation
from scipy.stats import kstest

import brickcache
from brickcache._draws import plain_rows
from brickcache._mixing import draws_on

SHAPE = (37, 70, 99)
many = settings(max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck))
both_ways = pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=needs_gpu)])


@pytest.fixture(scope="module", params=["u1", ">i2", "f4", "u8"])
def pair(request, cache, tmp_path_factory):
    path = tmp_path_factory.mktemp("volume") / "v.h5"
    data = write(path, SHAPE, request.param)
    return opened(cache, path), data.astype(data.dtype.newbyteorder("="))


def call(volume, on_gpu, name, *arguments, **options):
    result = getattr(volume.gpu if on_gpu else volume, name)(*arguments, **options)
    return result.numpy() if on_gpu else result


def by_scipy(data, matrix, shape, order):
    options = {"output_shape": shape, "order": order, "mode": "grid-constant"}
    if order == 1:
        return affine_transform(data.astype("f8"), matrix, **options)
    # SciPy would take 64-bit labels through floats, so it only says which voxel.
    numbers = np.arange(1, data.size + 1).reshape(data.shape)
    return np.append(data.dtype.type(0), data)[affine_transform(numbers, matrix, **options)]


def check(volume, data, on_gpu, matrices, shape, order):
    got = call(volume, on_gpu, "resample", matrices, shape, order)
    expected = np.array([by_scipy(data, matrix, shape, order) for matrix in matrices])
    assert got.dtype == (np.float32 if order else data.dtype)
    if order:
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-6 * np.abs(data.astype("f8")).max())
    else:
        np.testing.assert_array_equal(got, expected)


def turned(random, shape, volume=SHAPE):
    linear = Rotation.random(random_state=random).as_matrix() * np.exp(random.uniform(-1.5, 1.5, 3))
    return np.c_[linear, random.uniform(-5, np.add(volume, 5)) - linear @ np.divide(shape, 2)]


shapes = st.tuples(*[st.sampled_from([1, 2, 9, 33, 50])] * 3)


@both_ways
@many
@given(seed=st.integers(0, 2**32), shape=shapes, order=st.sampled_from([0, 1]), round_off=st.booleans())
def test_resampling_is_scipys(pair, on_gpu, seed, shape, order, round_off):
    random = np.random.default_rng(seed)
    matrices = np.array([turned(random, shape) for _ in range(3)])
    # Tenths fall on voxels and halfway between them, and some matrices become singular.
    check(*pair, on_gpu, matrices.round(1) if round_off else matrices, shape, order)


@both_ways
@many
@given(seed=st.integers(0, 2**32), shape=shapes, order=st.sampled_from([0, 1]), mixed=st.booleans())
def test_whole_shifts_are_scipys_too(pair, on_gpu, seed, shape, order, mixed):
    random = np.random.default_rng(seed)
    matrices = [np.c_[np.eye(3), random.integers(-55, np.add(SHAPE, 5))] for _ in range(4)]
    check(*pair, on_gpu, np.array(matrices + [turned(random, shape)] * mixed), shape, order)


@both_ways
def test_nearest_floats_keep_their_bits(cache, tmp_path, on_gpu):
    bits = np.array([0x7F800001, 0xFFC12345, 0x80000000, 1] * 2, "u4").reshape(2, 2, 2)
    np.save(tmp_path / "v.npy", bits.view("f4"))
    matrices = [np.eye(3, 4), np.eye(3, 4)[::-1]]
    got = call(opened(cache, tmp_path / "v.npy"), on_gpu, "resample", matrices, 2, 0)
    np.testing.assert_array_equal(got.view("u4"), [bits, bits.T])


@both_ways
def test_other_bricks_a_small_quota_and_bricks_in_slots(tmp_path, on_gpu):
    data = write(tmp_path / "v.h5", (90, 100, 110))
    options = "--brick", "20", "--ghost", "0", "--quota", "256K"
    with daemon(tmp_path, *options) as cache:
        volume, random = opened(cache, tmp_path / "v.h5"), np.random.default_rng(0)
        for _ in range(2):
            for order in (0, 1):
                check(
                    volume,
                    data,
                    on_gpu,
                    [turned(random, (70,) * 3, data.shape) for _ in range(4)],
                    (70,) * 3,
                    order,
                )
            edge = call(volume, on_gpu, "patches", [(-20, -20, 100)], 40, pad="edge")[0]
            np.testing.assert_array_equal(edge, np.pad(data, 40, "edge")[20:60, 20:60, 140:180])
            cache.output("preload", tmp_path / "v.h5", "--to", "gpu")
        eventually(lambda: cache.stats()["leases"] == 0)
        assert (cache.stats()["gpu"]["hits"] > 200) >= on_gpu


@both_ways
def test_a_patch_that_spans_more_than_one_job_holds(cache, tmp_path, on_gpu):
    shape = (520, 400, 410)
    data = np.random.default_rng(0).integers(1, 2**32, shape, "u4")
    np.save(tmp_path / "v.npy", data)
    matrix = np.c_[np.diag([11.3, -9.1, 10.7]) + 0.2, [-9, 405, -20]]
    got = call(opened(cache, tmp_path / "v.npy"), on_gpu, "resample", [matrix], (48, 47, 46), 0)[0]
    np.testing.assert_array_equal(
        got, affine_transform(data, matrix, output_shape=got.shape, order=0, mode="grid-constant")
    )
    os.remove(tmp_path / "v.npy")


@both_ways
def test_a_batch_draws_on_many_volumes_and_channels(cache, tmp_path, on_gpu):
    arrays = [write(tmp_path / f"{seed}.h5", (30 + seed, 50, 41), "i8", seed) for seed in range(5)]
    volumes = [opened(cache, tmp_path / f"{seed}.h5") for seed in range(5)]
    cache.output("preload", tmp_path / "1.h5", tmp_path / "3.h5", "--to", "gpu")
    corners, picks = [(-3, 20, 9), (10, 0, 30), (5, 5, 5)], [(0, 1), (3, 3), (4, 0)]

    def read(chosen):
        return (
            brickcache.gpu_patches(chosen, corners, 24).numpy()
            if on_gpu
            else brickcache.patches(chosen, corners, 24)
        )

    expected = np.array(
        [
            [padded(arrays[i], np.array(at), (24,) * 3) for i in pick]
            for pick, at in zip(picks, corners, strict=True)
        ]
    )
    np.testing.assert_array_equal(read([[volumes[i] for i in pick] for pick in picks]), expected, strict=True)
    np.testing.assert_array_equal(read([volumes[pick[1]] for pick in picks]), expected[:, 1], strict=True)
    write(tmp_path / "other.h5")
    for wrong in (
        volumes[:2],
        [*volumes[:2], opened(cache, tmp_path / "other.h5")],
        [volumes[:2], volumes[:1], volumes[:2]],
    ):
        with pytest.raises(brickcache.RequestError):
            read(wrong)


def test_one_call_resamples_many_volumes_of_any_types(cache, tmp_path):
    arrays = [write(tmp_path / f"{dtype}.h5", dtype=dtype) for dtype in ("u1", "i8", "i2")]
    rows = plain_rows(3)
    rows["matrix"][..., 3] = corners = np.array([(-3, 20, 9), (10, 0, 60), (5, 5, 5)])
    volumes = [opened(cache, tmp_path / f"{dtype}.h5") for dtype in ("u1", "i8", "i2")]
    got = draws_on(volumes, rows, 24, 0, np.dtype("i8")).into(np.empty((3, 24, 24, 24), "i8"))
    for patch, data, corner in zip(got, arrays, corners, strict=True):
        np.testing.assert_array_equal(patch, padded(data, corner, patch.shape))


@both_ways
def test_waves_and_shading_are_as_their_formulas(cache, tmp_path, on_gpu):
    random, shape = np.random.default_rng(3), (40, 41, 42)
    data = random.integers(0, 1000, SHAPE).astype("i2")
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file.create_dataset("v", data=data).attrs["missing_value"] = np.int16(500)
    volume, rows = opened(cache, tmp_path / "v.h5"), plain_rows(3)
    rows["matrix"] = matrix = np.c_[Rotation.random(random_state=random).as_matrix(), (20, 30, 50)]
    rows["waves"] = waves = np.c_[random.normal(0, 3, (6, 3)), random.normal(0, 0.1, (6, 4))]
    shading = {
        "background": 90,
        "hide_missing": 1,
        "scale": 0.01,
        "offset": -4,
        "low": -3.5,
        "high": 5,
        "gamma": 1.7,
        "gain": 1.2,
    }
    for name, value in shading.items():
        rows[name] = value
    rows["noise"], rows["seed"] = [0, 0.5, 0.5], [0, 1, 2]

    def read(order, dtype):
        draws = draws_on([volume] * 3, rows, shape, order, np.dtype(dtype))
        return draws.to_gpu().numpy() if on_gpu else draws.into(np.empty((3, *shape), dtype))

    points = np.indices(shape).reshape(3, -1)
    points = (
        matrix[:, :3] @ (points + waves[:, :3].T @ np.sin(waves[:, 3:6] @ points + waves[:, 6:]))
        + matrix[:, 3:]
    )
    blended = map_coordinates(
        np.where(data == 500, 90.0, data), points, order=1, mode="grid-constant", cval=90
    )
    expected = 1.2 * (-3.5 + 8.5 * ((np.clip(blended * 0.01 - 4, -3.5, 5) + 3.5) / 8.5) ** 1.7)
    clean, *noisy = read(1, "f4").reshape(3, -1)
    np.testing.assert_allclose(clean, expected, rtol=0, atol=2e-3)
    first, second = np.subtract(noisy, clean) / 0.5
    assert kstest(first, "norm").pvalue > 0.001
    assert max(abs(np.corrcoef(first, other)[0, 1]) for other in (second, np.roll(first, 1))) < 0.02
    labels = read(0, "i8")[0].ravel()
    assert np.mean(labels == map_coordinates(data, points, order=0, mode="grid-constant")) > 0.999


def test_a_level_4x4_matrices_and_out(pair):
    volume = pair[0].levels[1]
    out = np.empty((1, *volume.shape), volume.dtype)
    assert volume.resample([np.eye(4)], volume.shape, 0, out=out) is out
    np.testing.assert_array_equal(out[0], volume[...])
    assert volume.resample([], 4).shape == (0, 4, 4, 4)
    assert not volume.resample([np.c_[np.eye(3), [1e11, 0, 0]]], 4).any()


@pytest.mark.parametrize(
    ("matrices", "order", "words"),
    [
        (np.eye(4), 1, r"\(n, 3, 4\)"),
        ([np.ones((4, 4))], 1, "last rows"),
        ([np.full((3, 4), np.nan)], 1, "not finite"),
        ([np.full((3, 4), 1e12)], 1, r"2\^40"),
        ([np.eye(4)], 3, "0 or 1"),
    ],
)
def test_wrong_resampling_is_refused(pair, matrices, order, words):
    with pytest.raises(brickcache.Error, match=words):
        pair[0].resample(matrices, 4, order)


@both_ways
@many
@given(
    corners=st.lists(st.tuples(*[st.integers(-110, 110)] * 3), min_size=1, max_size=3),
    shape=st.tuples(*[st.sampled_from([1, 2, 40, 80])] * 3),
    pad=st.sampled_from(["edge", "reflect", 7]),
)
def test_padding_is_numpys(pair, on_gpu, corners, shape, pad):
    volume, data = pair
    mode = {"mode": "constant", "constant_values": -1} if pad == 7 else {"mode": pad}
    along = [np.pad(np.arange(length), 200, **mode) for length in SHAPE]
    bordered = np.pad(data, (0, 1), constant_values=7)
    for corner, patch in zip(corners, call(volume, on_gpu, "patches", corners, shape, pad=pad), strict=True):
        picks = (each[200 + first :][:side] for each, first, side in zip(along, corner, shape, strict=True))
        np.testing.assert_array_equal(patch, bordered[np.ix_(*picks)])


def test_a_tiny_volume_is_mirrored_many_times(cache, tmp_path):
    data = write(tmp_path / "v.h5", (1, 2, 3))
    got = opened(cache, tmp_path / "v.h5").patches([(-2, -400, -400)], (5, 802, 803), pad="reflect")
    np.testing.assert_array_equal(got[0], np.pad(data, [(2, 2), (400, 400), (400, 400)], "reflect"))


@pytest.mark.parametrize("pad", ["wrap", 2**64, 0.5, np.nan])
def test_a_pad_that_is_no_voxel_is_refused(cache, tmp_path, pad):
    write(tmp_path / "v.h5", dtype="u8")
    with pytest.raises(brickcache.RequestError, match="pad"):
        opened(cache, tmp_path / "v.h5").patches([(0, 0, 0)], 1, pad=pad)


def test_out_is_filled_in_place_or_refused(pair):
    volume, data = pair
    out = np.empty((35, 1, 33), data.dtype)
    assert volume.read(np.s_[3, ::-2, None, 1::3], out=out) is out
    np.testing.assert_array_equal(out, data[3, ::-2, None, 1::3])
    out = np.empty((1, 4, 4, 4), data.dtype)
    np.testing.assert_array_equal(volume.patches([(1, 1, 1)], 4, out=out), data[None, 1:5, 1:5, 1:5])
    for wrong in (out[0], out.astype("f8"), out.swapaxes(1, 2), np.broadcast_to(out, out.shape)):
        with pytest.raises(brickcache.RequestError, match="out must be"):
            volume.patches([(1, 1, 1)], 4, out=wrong)
