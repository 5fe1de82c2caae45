"""The sampler, and the example that trains with it. It runs in the Python that has PyTorch."""

import os
import pickle
import re

import numpy as np
import pytest
from python.support import EXAMPLES, daemon_of, opened, run

import brickcache
from brickcache import Augment, Sampler

torch = pytest.importorskip("torch")
nibabel = pytest.importorskip("nibabel")

SHAPE = (30, 44, 50)
EVERYTHING = Augment(
    flip="zyx", rotate=30, scale=(0.8, 1.3), elastic=2, gain=(0.8, 1.2), gamma=(0.7, 1.5), noise=0.1
)


def save(path, data, steps=(1, 1, 1), origin=(0, 0, 0), **options):
    affine = np.diag([*steps[::-1], 1.0])
    affine[:3, 3] = origin[::-1]
    nibabel.save(nibabel.Nifti1Image(data.T, affine, **options), path)
    return path


def rulers(folder, name, steps=(1, 1, 1), shape=SHAPE):
    """Three channels whose values are the z, y and x of their voxels in the world, plus 100."""
    return [
        save(folder / f"{name}{axis}.nii", (100 + steps[axis] * along).astype("f4"), steps)
        for axis, along in enumerate(np.indices(shape))
    ]


def specks(shape=SHAPE):
    label = np.zeros(shape, "u1")
    label[5:20, 5:20, 5:20], label[25, 40, 3] = 1, 7
    return label


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    return [
        {"image": rulers(folder, name), "label": save(folder / f"{name}.nii.gz", specks())} for name in "abc"
    ]


def sampler(cache, cases, shape=16, batch_size=8, **options):
    return Sampler(
        cases, shape, batch_size, **{"steps": 4, "normalize": None, **options}, daemon=daemon_of(cache)
    )


def drawn(batches):
    batches = list(batches)
    return {key: torch.cat([batch[key] for batch in batches]).cpu().numpy() for key in batches[0]}


def assert_same(first, second):
    for key in first | second:
        np.testing.assert_array_equal(first[key], second[key])


def test_without_changes_patches_are_crops_that_reach_every_face(cache, cases):
    got = drawn(sampler(cache, cases, (26, 41, 47), weights=[0, 1, 3], steps=12))
    assert (got["image"].dtype, got["label"].dtype, got["label"].shape) == (
        np.float32,
        np.int64,
        (96, 1, 26, 41, 47),
    )
    corners = got["image"][:, :, 0, 0, 0].astype(int) - 100
    assert (corners.min(0).tolist(), corners.max(0).tolist()) == ([0, 0, 0], [4, 3, 3])
    for image, label, (z, y, x) in zip(got["image"], got["label"], corners, strict=True):
        np.testing.assert_array_equal(image, 100 + np.indices(SHAPE)[:, z : z + 26, y : y + 41, x : x + 47])
        np.testing.assert_array_equal(label[0], specks()[z : z + 26, y : y + 41, x : x + 47])
    counts = np.bincount(got["case"])
    assert counts[0] == 0 < counts[1] < counts[2] / 1.5


def test_patches_are_centred_on_each_class_alike_or_on_those_chosen(cache, cases):
    def centres(**options):
        return drawn(
            sampler(cache, cases, 8, 50, augment=Augment(rotate=40, flip="x", elastic=3), **options)
        )["label"][:, 0, 4, 4, 4]

    both = centres(foreground=1)
    assert set(both) == {1, 7}
    assert 0.35 < np.mean(both == 7) < 0.65
    assert 0.2 < np.mean(centres(foreground=0.3, classes=[7, 9]) == 7) < 0.4
    with pytest.raises(brickcache.RequestError, match="no case has"):
        centres(foreground=1, classes=[9])


@pytest.mark.parametrize("dtype", ["u8", "f4"])
def test_a_label_on_another_grid_gets_the_images_geometry(cache, tmp_path, dtype):
    steps, first = (2.5, 1, 0.8), 2**60 if dtype == "u8" else 1
    numbers = (first + np.arange(40 * 25 * 21, dtype="u8")).astype(dtype).reshape(40, 25, 21)
    label = save(tmp_path / "label.nii", numbers, (2, -2, 2), (-1, 46, 0), dtype=dtype)
    augment = Augment(flip="zyx", rotate=180, scale=(0.8, 1.3), elastic=2)
    case = {"label": label, "image": rulers(tmp_path, "a", steps)}
    got = drawn(sampler(cache, [case], 12, spacing=1.2, augment=augment, foreground=0.5))
    world = np.moveaxis(got["image"] - 100, 1, -1)
    inside = ((world > 0) & (world < np.subtract(SHAPE, 1) * steps)).all(-1) & (got["image"] > 100).all(1)
    places = np.stack(np.unravel_index(got["label"][:, 0][inside] - first, numbers.shape), -1) * (
        2,
        -2,
        2,
    ) + (-1, 46, 0)
    # At the image's faces, the rulers are blended with zero.
    assert inside.mean() > 0.4
    assert np.mean(np.abs(places - world[inside]).max(-1) <= 1.001) > 0.97


def test_a_label_that_was_saved_with_no_placement_is_matched_voxel_by_voxel(cache, tmp_path):
    label = np.random.default_rng(0).integers(0, 4, SHAPE, "u1")
    nibabel.save(nibabel.Nifti1Image(label.T, None), tmp_path / "none.nii")
    np.save(tmp_path / "bare.npy", label)
    mirrored = save(tmp_path / "mirrored.nii", label[::-1], (-3, 0.8, 0.8), (87, 0, 0))
    for origin, labels in [((0, 0, 0), [mirrored]), ((5, 3, -2), [])]:
        image = save(tmp_path / f"{origin}.nii", label, (3, 0.8, 0.8), origin)
        labels += [tmp_path / "none.nii", tmp_path / "bare.npy", save(tmp_path / "identity.nii", label)]
        got = drawn(sampler(cache, [{"image": image, "label": labels}]))
        assert (got["label"] == got["image"]).all()


def test_unturned_patches_lie_inside_and_a_flat_image_is_turned_in_its_plane(cache, tmp_path):
    thick = save(tmp_path / "thick.nii", np.full((8, 30, 30), 100, "u1"), (3, 1, 1))
    np.testing.assert_allclose(
        drawn(sampler(cache, [{"image": thick}], 14, 30, spacing=1))["image"], 100, atol=1e-3
    )
    flat = save(tmp_path / "flat.nii", np.full((1, 300, 300), 100, "u1"))
    assert (
        drawn(sampler(cache, [{"image": flat}], (1, 16, 16), augment=Augment(rotate=30)))["image"].mean() > 95
    )


def test_numpy_numbers_a_pickle_and_a_data_loader(cache, cases):
    batches = sampler(cache, cases, seed=np.int64(3), normalize=np.array([-20000, 20000], "i2"))
    assert 0.5 < drawn(batches)["image"].mean() < 0.51
    assert {*map(type, batches.state_dict().values())} == {int}
    assert_same(drawn(pickle.loads(pickle.dumps(batches))), drawn(batches))

    class Wrapped(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(batches)

    with pytest.raises(brickcache.RequestError, match="repeat"):
        next(iter(torch.utils.data.DataLoader(Wrapped(), num_workers=1)))


def test_rotation_keeps_lengths_at_the_target_spacing_and_the_rest_is_within_its_range(cache, tmp_path):
    case = {"image": rulers(tmp_path, "a", (3, 1, 0.5), (40, 100, 200))}

    def steps(**changes):
        images = drawn(sampler(cache, [case], 3, 32, spacing=(0.5, 0.5, 0.5), augment=Augment(**changes)))[
            "image"
        ]
        images = images[(images > 101).all(axis=(1, 2, 3, 4)) & (np.ptp(images, axis=(2, 3, 4)) < 4).all(1)]
        return (
            np.stack([images[:, :, 2, 1, 1], images[:, :, 1, 2, 1], images[:, :, 1, 1, 2]], -1)
            - images[:, :, 1:2, 1, 1]
        )

    turned = 2 * steps(rotate=(30, 0, 0))
    np.testing.assert_allclose(turned @ turned.mT, np.broadcast_to(np.eye(3), turned.shape), atol=1e-3)
    np.testing.assert_allclose(turned[:, 0, 0], 1, atol=1e-3)
    assert 25 < np.degrees(np.abs(np.arcsin(turned[:, 1, 2]))).max() <= 30.1
    assert set(np.linalg.det(2 * steps(flip="y")).round(2)) == {-1, 1}
    zooms = 0.5 / steps(scale=(1, 2), chance=0.5)[:, 2, 2]
    assert 1.8 < zooms.max() < 2.01
    assert 0.3 < np.mean(np.abs(zooms - 1) < 1e-3) < 0.7


def test_normalisation_is_of_real_values_without_the_missing(cache, tmp_path):
    data = np.random.default_rng(0).normal(300, 20, SHAPE)
    data[:10] = 0
    scaled = save(tmp_path / "scaled.nii", data, dtype="i2")
    holes = save(tmp_path / "holes.nii", np.where(data > 0, data, np.nan).astype("f4"))

    def whole(path, **options):
        return drawn(sampler(cache, [{"image": path}], SHAPE, 1, steps=1, **options))["image"][0, 0]

    low, high = np.quantile(data, [0.005, 0.995])
    own = (data - data[10:].mean()) / data[10:].std()
    for path, how, expected in [
        (scaled, "zscore", (data - data.mean()) / data.std()),
        (scaled, "percentile", np.clip((data - low) / (high - low), 0, 1)),
        (scaled, (290, 310), np.clip((data - 290) / 20, 0, 1)),
        (save(tmp_path / "plain.nii", data.astype("f4")), "nonzero", own),
        (holes, "zscore", np.where(data > 0, own, 0)),
    ]:
        np.testing.assert_allclose(whole(path, normalize=how), expected, atol=1e-3)
    changed = whole(scaled, augment=Augment(gain=(2, 2), gamma=(3, 3)))
    np.testing.assert_allclose(changed, 2 * data.max() * (data / data.max()) ** 3, atol=0.1)
    assert 0 < (whole(scaled, augment=Augment(noise=5)) - data).std() < 5.1


def test_batches_depend_only_on_the_seed_and_their_number(cache, cases, monkeypatch):
    def made(**options):
        return sampler(cache, cases, 8, 2, foreground=0.5, normalize="zscore", augment=EVERYTHING, **options)

    whole = list(made(steps=8, ahead=1))
    assert not torch.equal(whole[0]["image"], whole[1]["image"])
    assert not torch.equal(whole[0]["image"], next(iter(made(seed=1)))["image"])
    twice = made(ahead=6)
    assert_same(drawn([*twice, *twice]), drawn(whole))
    stopped, resumed = made(steps=8), made(steps=8, seed=5)
    list(zip(range(3), stopped, strict=False))
    resumed.load_state_dict(stopped.state_dict())
    assert_same(drawn(resumed), drawn(whole[3:]))
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in (0, 1):
        monkeypatch.setenv("RANK", str(rank))
        assert_same(drawn(made()), drawn(whole[rank::2]))


def test_statistics_are_kept_and_a_damaged_file_of_them_is_made_again(cache, cases, monkeypatch):
    def once():
        return drawn(sampler(cache, cases[:1], foreground=1, normalize="zscore", steps=1))

    first = once()
    with monkeypatch.context() as patch:
        patch.setattr(brickcache.Volume, "__getitem__", None)
        assert_same(once(), first)
    for path in (cache.folder / "cache/statistics-1").iterdir():
        path.write_bytes(path.read_bytes()[:-30])
    assert_same(once(), first)


def test_a_case_whose_file_changes_is_opened_again_as_a_whole(cache, tmp_path):
    def write(value):
        return {key: save(tmp_path / f"{key}.nii", np.full(SHAPE, value, "u1")) for key in ("image", "label")}

    case = write(1)
    batches = sampler(cache, [{"image": opened(cache, case["image"]), "label": case["label"]}], steps=1)
    for change, value in (
        (lambda: None, 1),
        (lambda: os.chmod(case["label"], 0o600), 1),
        (lambda: write(2), 2),
    ):
        change()
        cache.output("evict", "--all")
        got = drawn(batches)
        assert set(got["image"].flat) == set(got["label"].flat) == {value}


def test_cases_that_make_no_sense_are_refused(cache, cases, tmp_path):
    def in_unit(unit):
        scan = nibabel.Nifti1Image(specks(), np.eye(4))
        scan.header.set_xyzt_units(unit)
        nibabel.save(scan, tmp_path / f"{unit}.nii")
        return tmp_path / f"{unit}.nii"

    def in_own_unit(unit):
        header = f'NRRD0004\ntype: uint8\ndimension: 3\nsizes: 2 2 2\nspacings: 1 1 1\nunits: "{unit}" "{unit}" "{unit}"\nencoding: raw\n\n'
        (tmp_path / f"{unit}.nrrd").write_bytes(header.encode() + bytes(8))
        return tmp_path / f"{unit}.nrrd"

    image = cases[0]["image"][0]
    np.save(tmp_path / "unplaced.npy", specks((30, 44, 51)))
    for wrong, options, words in [
        (
            [{"image": image, "label": save(tmp_path / "far.nii", specks()[1:], origin=(0, 44, 0))}],
            {},
            "do not overlap",
        ),
        ([{"image": image, "label": tmp_path / "unplaced.npy"}], {}, "where they lie"),
        ([{"image": image, "label": save(tmp_path / "soft.nii", specks() / 2)}], {}, "whole numbers"),
        ([cases[0], {**cases[0], "image": image}], {}, "case 1 has the channels"),
        ([{"image": tmp_path / "unplaced.npy"}], {"spacing": 1}, "does not say"),
        ([{"image": image}], {"foreground": 0.5}, "needs labels"),
        ([{"image": in_own_unit("inch"), "label": in_own_unit("foot")}], {}, "cannot be compared"),
        (cases, {"weights": [1, 1]}, "3 numbers"),
        ([{"image": image, "seg": cases[0]["label"]}], {}, "say with labels="),
        (cases, {"labels": ["mask"]}, "must have the labels"),
        (
            [{"image": in_unit("mm")}, {"image": in_unit("micron")}],
            {"spacing": 1},
            "micrometer and millimeter",
        ),
        (cases, {"normalize": "z"}, "normalize"),
        ([], {}, "a case"),
    ]:
        with pytest.raises(brickcache.RequestError, match=words):
            drawn(sampler(cache, wrong, **options))
    with pytest.raises(brickcache.RequestError, match="scale"):
        Augment(scale=1.2)


def test_the_example_learns_to_segment(cache, tmp_path):
    pytest.importorskip("zarr")
    output = run(cache, EXAMPLES / "segment_scans.py", tmp_path / "scans", 50, OMP_NUM_THREADS="1")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert np.mean(losses[-10:]) < losses[0] / 4
    assert float(output.split()[-1]) > 0.7
