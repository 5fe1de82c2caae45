"""Images, and what volumes say of their placement and their values."""

import pickle

import dask.array as da
import h5py
import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from conftest import noise
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from python.support import daemon_of, opened

import brickcache

SHAPE = (2, 3, 20, 40, 70)


def image_at(cache, path, **options):
    return brickcache.open_image(path, **options, daemon=daemon_of(cache))


def write_ome_zarr(path, data, **more):
    scale = [
        {"type": "scale", "scale": [1, 1, 2, 0.5, 0.25]},
        {"type": "translation", "translation": [0, 0, 7, 8, 9]},
    ]
    multiscales = [
        {
            "axes": [{"name": name} for name in "tczyx"],
            "datasets": [{"path": "0", "coordinateTransformations": scale}],
        }
    ]
    group = zarr.create_group(
        path, attributes={"ome": {"version": "0.5", "multiscales": multiscales, **more}}
    )
    group.create_array("0", data=data, chunks=(1, 1, 16, 16, 32))
    return path


@pytest.fixture(scope="module")
def pair(cache, tmp_path_factory):
    channels = [{"label": "DAPI", "color": "0000FF"}, {"label": "Kern ü", "color": "#ff8000"}, {"color": 5}]
    data = noise(SHAPE)
    return image_at(
        cache, write_ome_zarr(tmp_path_factory.mktemp("image") / "v", data, omero={"channels": channels})
    ), data


@settings(max_examples=200, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    key=hnp.basic_indices(SHAPE, allow_newaxis=True),
    listed=st.lists(st.integers(-3, 2), max_size=3),
    place=st.integers(0, 7),
)
def test_an_image_slices_as_numpy_does(pair, key, listed, place):
    image, data = pair
    items = list(np.index_exp[key])
    items[place : place + 1] = [listed] * (place < len(items))
    try:
        expected = data[tuple(items)]
    except IndexError:
        with pytest.raises(IndexError):
            image[tuple(items)]
    else:
        np.testing.assert_array_equal(image[tuple(items)], expected, strict=True)
        np.testing.assert_array_equal(image.real[tuple(items)], expected.astype("f4"), strict=True)


def test_its_channels_levels_and_copies(pair):
    image, data = pair
    assert (image.shape, image.dtype, image.chunks) == (SHAPE, data.dtype, (1, 1, 16, 16, 32))
    assert image.channel_names == ("DAPI", "Kern ü", None)
    assert image.channel_colors == ("#0000ff", "#ff8000", None)
    np.testing.assert_array_equal(image.volume(-1, "Kern ü")[...], data[1, 1])
    with pytest.raises(KeyError, match="DAPI"):
        image.volume(channel="GFP")
    coarse = image.levels[1]
    np.testing.assert_array_equal(coarse[1, 2], image.volume(1, 2).levels[1][...])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(image)), data)
    assert (
        da.from_array(image).sum().compute()
        == da.from_array(image.real).astype(int).sum().compute()
        == data.sum()
    )


def test_the_affine_of_each_level_gives_its_voxels_centres(pair):
    image = pair[0]
    np.testing.assert_array_equal(image.affine, [[2, 0, 0, 7], [0, 0.5, 0, 8], [0, 0, 0.25, 9], [0, 0, 0, 1]])
    coarse = image.levels[1].volume()
    assert max(coarse.scale) == 2
    middle_of_first = [*np.subtract(coarse.scale, 1) / 2, 1]
    np.testing.assert_allclose(coarse.affine[:, 3], image.affine @ middle_of_first)
    np.testing.assert_allclose(np.diag(coarse.affine)[:3], coarse.spacing)


def test_a_scans_affine_and_real_values_are_nibabels(cache, tmp_path):
    affine = [[0, -1.5, 0.1, 10], [2, 0, 0, -20], [0, 0.2, 3, 30], [0, 0, 0, 1]]
    nibabel.save(
        nibabel.Nifti1Image(np.random.default_rng(0).normal(5, 9, (9, 8, 7)), np.array(affine), dtype="i2"),
        tmp_path / "v.nii",
    )
    scan, volume = nibabel.load(tmp_path / "v.nii"), opened(cache, tmp_path / "v.nii")
    np.testing.assert_allclose(volume.affine[np.ix_([2, 1, 0, 3], [2, 1, 0, 3])], scan.affine)
    assert (volume.world, volume.missing_value, volume[0].dtype) == ("RAS", None, np.int16)
    np.testing.assert_allclose(volume.real[...], scan.get_fdata().T, atol=1e-5)


def test_missing_values_are_nan_and_a_file_without_placement_has_the_identity(cache, tmp_path):
    with h5py.File(tmp_path / "v.h5", "w") as file:
        array = file.create_dataset("v", data=np.array([[[2**24 + 1, -1, -2, 0]]], "i4"))
        array.attrs.update(
            _FillValue=np.int32(-1), missing_value=np.int32(-2), scale_factor=0.5, add_offset=1.0
        )
    volume = opened(cache, tmp_path / "v.h5")
    assert volume.missing_value in (-1, -2)
    np.testing.assert_array_equal(volume.real[0, 0], [2**23 + 1.5, np.nan, np.nan, 1], strict=True)
    assert np.isnan(volume.real[0, 0, 1])
    np.testing.assert_array_equal(volume.affine, np.eye(4))
    assert image_at(cache, tmp_path / "v.h5").channel_names == (None,)


def test_the_channels_of_an_ome_tiff(cache, tmp_path):
    channels = {"Name": ["red", "cyan"], "Color": [-16776961, 0x00FFFFFF]}
    tifffile.imwrite(
        tmp_path / "v.ome.tif", noise((2, 5, 8, 9)), metadata={"axes": "CZYX", "Channel": channels}
    )
    image = image_at(cache, tmp_path / "v.ome.tif")
    assert (image.channel_names, image.channel_colors) == (("red", "cyan"), ("#ff0000", "#00ffff"))


def test_the_channels_of_an_imaris_file(cache, tmp_path):
    def letters(text):
        return np.frombuffer(text.encode(), "S1")

    with h5py.File(tmp_path / "v.ims", "w") as file:
        for channel, (name, color) in enumerate([("GFP", "0.000 1.000 0,2"), ("", "none")]):
            group = file.create_group(f"DataSet/ResolutionLevel 0/TimePoint 0/Channel {channel}")
            group["Data"] = noise((4, 4, 4))
            group.attrs.update({f"ImageSize{axis}": letters("4") for axis in "XYZ"})
            file.create_group(f"DataSetInfo/Channel {channel}").attrs.update(
                Name=letters(f"{name} "), Color=letters(color)
            )
    image = image_at(cache, tmp_path / "v.ims")
    assert (image.channel_names, image.channel_colors) == (("GFP", None), ("#00ff33", None))


def test_an_image_never_mixes_two_states_of_its_file(cache, tmp_path):
    np.save(tmp_path / "v.npy", noise((2, 4, 5, 6)))
    image = image_at(cache, tmp_path / "v.npy", axes="czyx")
    image[0, 0]
    np.save(tmp_path / "v.npy", noise((2, 4, 5, 6), seed=1))
    with pytest.raises(brickcache.ChangedError):
        image[0, 1]


def test_errors_name_pythons_arguments(cache, tmp_path):
    np.save(tmp_path / "v--axes.npy", noise((2, 4, 5, 6)))
    with pytest.raises(brickcache.RequestError, match=r'v--axes\.npy.*axes="\w+"') as raised:
        image_at(cache, tmp_path / "v--axes.npy")
    assert " --" not in str(raised.value)
    with pytest.raises(TypeError, match="channel"):
        image_at(cache, tmp_path / "v--axes.npy", channel=1)
