"""What the file says of its voxels shows in the picture."""

import json

import h5py
import imagecodecs
import nibabel
import numpy as np
import pytest
import zarr


def subject():
    """An ell with a ball at one end, which no turn makes into its mirror image."""
    volume = np.zeros((40, 40, 40), "i2")
    volume[6:34, 6:12, 6:12] = volume[6:12, 6:28, 6:12] = 100
    volume[28:38, 4:14, 10:24] = 200
    return volume


def nifti(path, data, affine, slope=None, intercept=None):
    image = nibabel.Nifti1Image(data.T, affine)
    image.header.set_slope_inter(slope, intercept)
    nibabel.save(image, path)
    return path


def alike(a, b):
    return np.abs(a - b).mean() < 0.3


def test_one_body_stored_in_any_way_gives_one_picture(cache, tmp_path):
    look = ("--iso", 50)
    upright = cache.picture(nifti(tmp_path / "a.nii", subject(), np.eye(4)), *look)
    assert alike(
        upright, cache.picture(nifti(tmp_path / "b.nii", subject()[..., ::-1], np.diag([-1, 1, 1, 1])), *look)
    )
    assert alike(
        upright, cache.picture(nifti(tmp_path / "c.nii", subject().T, np.eye(4)[[2, 1, 0, 3]]), *look)
    )
    assert not alike(
        upright, cache.picture(nifti(tmp_path / "d.nii", subject()[..., ::-1], np.eye(4)), *look)
    )


def test_axes_that_are_stored_against_the_world_are_not_drawn_mirrored(cache, tmp_path):
    def picture(name, data, direction):
        with h5py.File(tmp_path / name, "w") as file:
            file["v"], file["z"] = data, direction * np.arange(40.0)
            file["z"].make_scale()
            file["v"].dims[0].attach_scale(file["z"])
        return cache.picture(tmp_path / name, "--iso", 50)

    assert alike(picture("a.h5", subject(), 1), picture("b.h5", subject()[::-1], -1))
    assert not alike(picture("c.h5", subject(), 1), picture("d.h5", subject()[::-1], 1))


def test_values_are_given_and_shown_as_what_they_stand_for(cache, tmp_path):
    plain = nifti(tmp_path / "a.nii", subject(), np.eye(4))
    scaled = nifti(tmp_path / "b.nii", subject(), np.eye(4), 2, -1000)
    assert alike(cache.picture(plain, "--iso", 150), cache.picture(scaled, "--iso=-700"))
    report = json.loads(cache.output("render", scaled, "--json", "--size", "8x8", "-o", tmp_path / "v.png"))
    assert report["window"] == pytest.approx([-1000, -600])


def test_a_missing_value_sets_no_contrast_and_is_not_drawn(cache, tmp_path):
    marked = subject()
    marked[:, 34:] = 30_000
    zarr.create_array(tmp_path / "a", data=subject())
    zarr.create_array(tmp_path / "b", data=marked, attributes={"_FillValue": -5, "missing_value": 30_000})
    assert np.abs(cache.picture(tmp_path / "a") - cache.picture(tmp_path / "b")).mean() < 1.5


def test_a_dark_subject_in_bright_surroundings_is_what_shows(cache, tmp_path):
    zarr.create_array(tmp_path / "a", data=subject())
    zarr.create_array(tmp_path / "b", data=200 - subject())
    assert np.abs(cache.picture(tmp_path / "a") - cache.picture(tmp_path / "b")).mean() < 1


def test_a_thin_structure_that_a_stored_level_lacks_is_not_skipped(cache, tmp_path):
    fine = np.ones((64, 64, 64), "u1")
    fine[:, 31, 31] = 255
    group = zarr.create_group(tmp_path / "v")
    group.create_array("0", data=fine)
    group.create_array("1", data=fine[::2, ::2, ::2].copy())
    group.attrs["multiscales"] = [{"datasets": [{"path": "0"}, {"path": "1"}]}]
    assert cache.picture(tmp_path / "v", "--mode", "mip", "--window", "10:255", "--level", 0).max() > 100


def test_channels_are_blended_and_time_is_played(cache, tmp_path):
    data = np.zeros((3, 2, 1, 32, 32), "u1")
    for time in range(3):
        data[time, 0, 0, 8 * time : 8 * time + 8, :20] = data[time, 1, 0, :, 12:] = 100
    zarr.create_array(tmp_path / "v", data=data, dimension_names=list("tczyx"))
    cache.output(
        "render",
        tmp_path / "v",
        "--channel",
        "all",
        "--time",
        "1:",
        "--size",
        "32x32",
        "-o",
        tmp_path / "v.png",
    )
    first, second = (imagecodecs.imread(tmp_path / f"v-00{i}.png")[..., :3].tolist() for i in range(2))
    assert [first[12][x] for x in (5, 16, 26)] == [[0, 255, 0], [255, 255, 255], [255, 0, 255]]
    assert (second[12][5], second[20][5]) == ([0, 0, 0], [0, 255, 0])


@pytest.mark.parametrize(
    "look",
    [
        [],
        ["--iso", 150],
        ["--mode", "mip"],
        ["--mode", "slice", "--window", "0:150"],
        ["--transfer", "50:ff0000:0,200:ffffff:1"],
    ],
)
def test_a_negative_scale_is_drawn_as_the_values_that_it_gives(cache, tmp_path, look):
    plain = nifti(tmp_path / "a.nii", subject(), np.eye(4))
    turned = nifti(tmp_path / "b.nii", (300 - subject()) // 2, np.eye(4), -2, 300)
    assert alike(cache.picture(plain, *look), cache.picture(turned, *look))
