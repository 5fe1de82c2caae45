"""Real napari, with no window, and Neuroglancer's server."""

import io
import re
import urllib.request
import zlib
from pathlib import Path

import h5py
import neuroglancer
import nibabel
import npe2
import numpy as np
import pytest
import tifffile
from conftest import noise
from napari.components import ViewerModel
from python.support import opened
from python.test_images import write_ome_zarr

import brickcache
from brickcache import _napari


@pytest.fixture(scope="module", autouse=True)
def plugin():
    if "brickcache" not in npe2.PluginManager.instance():
        npe2.PluginManager.instance().register(
            npe2.PluginManifest.from_file(Path(brickcache.__file__).with_name("napari.yaml"))
        )


@pytest.fixture
def viewer(cache, monkeypatch, tmp_path):
    monkeypatch.setenv("BRICKCACHE_SOCKET", str(cache.folder / "socket"))
    monkeypatch.setenv("HOME", str(tmp_path))
    yield ViewerModel()
    brickcache.disconnect()


def shown(layer):
    return np.asarray(layer._slice.image.raw)


def test_an_ome_zarr_has_its_channels_colours_placement_and_labels(viewer, tmp_path):
    data, cells = noise((2, 2, 20, 40, 70)), noise((2, 1, 20, 40, 70)) % 5
    path = write_ome_zarr(
        tmp_path / "v.zarr", data, omero={"channels": [{"label": "DAPI", "color": "0000FF"}, {}]}
    )
    (path / "labels").mkdir()
    (path / "labels/zarr.json").write_text(
        '{"zarr_format": 3, "node_type": "group", "attributes": {"ome": {"labels": ["cells"]}}}'
    )
    write_ome_zarr(path / "labels/cells", cells, **{"image-label": {}})
    first, second, labels = viewer.open(path, plugin="brickcache")
    assert (first.name, second.blending, type(labels).__name__) == ("DAPI", "additive", "Labels")
    np.testing.assert_array_equal(first.colormap.colors[-1], [0, 0, 1, 1])
    np.testing.assert_array_equal([first.scale, first.translate], [[1, 2, 0.5, 0.25], [0, 7, 8, 9]])
    viewer.dims.current_step = (1, 13, 0, 0)
    np.testing.assert_array_equal(shown(second), data[1, 1, 13])
    np.testing.assert_array_equal(shown(labels), cells[1, 0, 13])
    viewer.dims.ndisplay = 3
    np.testing.assert_array_equal(shown(first), data[1, 0])


def test_a_scan_shows_its_real_values_in_its_unit(viewer, tmp_path):
    values = np.random.default_rng(0).uniform(-1000, 3000, (9, 20, 30))
    scan = nibabel.Nifti1Image(values.T, np.diag([-0.5, 0.5, 3, 1]), dtype="i2")
    scan.header.set_xyzt_units("mm")
    nibabel.save(scan, tmp_path / "ct.nii.gz")
    (layer,) = viewer.open(tmp_path / "ct.nii.gz", plugin="brickcache")
    assert ([*layer.scale], str(layer.units[0])) == ([3, 0.5, 0.5], "millimeter")
    np.testing.assert_allclose(shown(layer), values[viewer.dims.current_step[0]], atol=0.1)
    np.testing.assert_allclose(layer.contrast_limits, [-1000, 3000], atol=20)


def test_a_stack_with_no_spacing_along_z_and_a_flat_picture_open(viewer, cache, tmp_path):
    data = noise((6, 20, 30))
    ome = {"axes": "ZYX", "PhysicalSizeX": 1.0, "PhysicalSizeY": 1.0}
    tifffile.imwrite(tmp_path / "v.tif", data, ome=True, metadata=ome)
    tifffile.imwrite(tmp_path / "flat.tif", np.full((20, 30), 7, "u1"))
    assert np.isnan(opened(cache, tmp_path / "v.tif").spacing[0])
    stack, flat = viewer.open([tmp_path / "v.tif", tmp_path / "flat.tif"], plugin="brickcache")
    assert np.isfinite(stack.scale).all()
    np.testing.assert_array_equal(shown(stack), data[viewer.dims.current_step[0]])
    assert (flat.ndim, [*flat.contrast_limits]) == (2, [0, 7])


def test_a_large_volume_is_multiscale_and_only_what_is_shown_is_read(viewer, tmp_path, monkeypatch):
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file.create_dataset("v", (900, 1000, 1000), "u1", chunks=(64, 64, 64))[440:460, :64, :64] = 9
    sizes, read = [], _napari._Part.__array__
    monkeypatch.setattr(
        _napari._Part,
        "__array__",
        lambda part, *rest, **more: sizes.append(part.size) or read(part, *rest, **more),
    )
    (layer,) = viewer.open(tmp_path / "v.h5", plugin="brickcache")
    assert [level.shape for level in layer.data] == [(900, 1000, 1000), (450, 500, 500), (225, 250, 250)]
    assert shown(layer).max() == 9
    assert max(sizes) <= 1000 * 1000
    assert layer.data[0][450][::-1][-1, 5] == 9


def test_what_is_no_volume_is_left_to_other_readers_or_named(viewer, tmp_path):
    (tmp_path / "empty").mkdir()
    assert _napari.reader_for(str(tmp_path / "empty")) is None
    (tmp_path / "bad.h5").write_text("no")
    with pytest.raises(brickcache.Error, match="bad.h5"):
        viewer.open(tmp_path / "bad.h5", plugin="brickcache")


def test_the_lines_for_neuroglancer_serve_the_voxels(viewer, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    (lines,) = (
        block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "neuroglancer" in block
    )
    monkeypatch.chdir(tmp_path)
    with h5py.File("scan.h5", "w") as file:
        file["v"] = data = noise((20, 30, 40))
    names = {"brickcache": brickcache, "neuroglancer": neuroglancer}
    exec(lines, names)  # noqa: S102
    try:
        served = names["viewer"]
        (token,) = served.volume_manager.volumes
        address = f"{neuroglancer.server.get_server_url()}/neuroglancer/npz/{served.token}.{token}/1,1,1/2,0,5/9,30,40"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as reply:
            sent = np.load(io.BytesIO(zlib.decompress(reply.read())))
        np.testing.assert_array_equal(sent, data[2:9, :, 5:])
    finally:
        neuroglancer.server.stop()
