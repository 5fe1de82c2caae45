import json
import re
import shutil
import zlib
from pathlib import Path

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
from conftest import daemon, noise

FILTERS = {
    "lzf": {"compression": "lzf", "shuffle": True},
    "zstd": hdf5plugin.Zstd(),
    "lz4": hdf5plugin.LZ4(),
    "blosc": hdf5plugin.Blosc("zstd", shuffle=hdf5plugin.Blosc.BITSHUFFLE),
    "blosclz": hdf5plugin.Blosc("blosclz"),
    "bitshuffle": hdf5plugin.Bitshuffle(cname="none"),
    "bitshuffle_lz4": hdf5plugin.Bitshuffle(nelems=64),
    "bitshuffle_zstd": hdf5plugin.Bitshuffle(cname="zstd"),
    "packed_zstd": {"scaleoffset": 0, **hdf5plugin.Zstd()},
}


def write(path, data, name="v", **options):
    with h5py.File(path, "a") as file:
        file.create_dataset(name, data=data, **options)
    return path


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("dtype", ["u1", ">i2", "u8"])
def test_built_in_filters_need_no_plugin(cache, tmp_path, name, dtype):
    data = noise((21, 35, 43), dtype)
    cache.check(data, write(tmp_path / "v.h5", data, chunks=(9, 33, 31), **FILTERS[name]))


@pytest.mark.parametrize("name", ["lzf", "zstd", "blosc", "bitshuffle_lz4"])
def test_a_chunk_that_is_cut_short_is_an_error(cache, tmp_path, name):
    path = write(tmp_path / "v.h5", noise((8, 8, 8), "u4"), chunks=(8, 8, 8), **FILTERS[name])
    with h5py.File(path, "a") as file:
        file["v"].id.write_direct_chunk((0, 0, 0), file["v"].id.read_direct_chunk((0, 0, 0))[1][:-9])
    assert "chunk" in cache.refusal(path)


def test_an_installed_plugin_is_used_and_a_missing_one_is_named(cache, tmp_path):
    data = noise((9, 10, 11))
    path = write(tmp_path / "v.h5", data, **hdf5plugin.BZip2())
    assert "307" in cache.refusal(path)
    with daemon(tmp_path, HDF5_PLUGIN_PATH=hdf5plugin.PLUGIN_PATH) as with_plugins:
        with_plugins.check(data, path)


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "shuffle": True}])
@pytest.mark.parametrize("dtype", ["<f2", ">f2"])
def test_every_float16_is_served_as_its_float32(cache, tmp_path, dtype, options):
    data = np.arange(65536, dtype="u2").view("f2").reshape(16, 64, 64)
    got = cache.read(write(tmp_path / "v.h5", data.astype(dtype), **options))
    assert got.dtype == np.float32
    np.testing.assert_array_equal(got, data.astype("f4"))


def letters(text):
    return np.frombuffer(str(text).encode(), "S1")


def test_imaris_is_cropped_and_has_its_levels_times_and_channels(cache, tmp_path):
    data = noise((2, 3, 21, 50, 70))
    with h5py.File(tmp_path / "v.ims", "w") as file:
        for level, time, channel in np.ndindex(2, 2, 3):
            voxels = data[time, channel, : 21 - level : level + 1, :: level + 1, :: level + 1]
            group = file.create_group(f"DataSet/ResolutionLevel {level}/TimePoint {time}/Channel {channel}")
            padded = np.pad(voxels, [(0, -n % 16) for n in voxels.shape], constant_values=999)
            group.create_dataset("Data", data=padded, chunks=(16, 16, 16), compression="gzip")
            group.attrs.update(
                {f"ImageSize{a}": letters(n) for a, n in zip("ZYX", voxels.shape, strict=True)}
            )
        image = file.create_group("DataSetInfo/Image")
        image.attrs["Unit"] = letters("um")
        for axis, (lo, hi) in enumerate([(10, 45), (0, 25), (-21, 21)]):
            image.attrs.update({f"ExtMin{axis}": letters(lo), f"ExtMax{axis}": letters(hi)})
    path = tmp_path / "v.ims"
    cache.check(data[1, 2], path, "--time", 1, "--channel", 2)
    cache.check(data[0, 1, :20:2, ::2, ::2], path, "--channel", 1, "--level", 1)
    info = cache.info(path)
    assert (info["spacing"], info["spacing_unit"]) == ([2, 0.5, 0.5], "micrometer")
    assert [level["derived"] for level in info["levels"]] == [False, False, True]
    assert info["levels"][1]["scale"] == [2.1, 2, 2]
    # The next level comes from the last stored one.
    coarse = data[0, 0, :20:2, ::2, ::2][:, :24, :34].reshape(10, 12, 2, 17, 2).mean((2, 4))
    np.testing.assert_array_equal(cache.read(path, "--level", 2)[:, :12, :17], np.floor(coarse + 0.5))
    output = cache.output("preload", path, "--time", "all", "--channel", "1:")
    assert output.count("Loaded") == 4 and "Time point 1, channel 2" in output
    assert "no channel 3" in cache.run("preload", path, "--channel", "0:4").stderr


BDV_XML = """<?xml version="1.0"?><SpimData><BasePath type="relative">.</BasePath><SequenceDescription>
<ImageLoader format="bdv.hdf5"><hdf5 type="relative">v.h5</hdf5></ImageLoader><ViewSetups><ViewSetup><id>4</id>
<voxelSize><unit>µm</unit><size>0.5 0.5 3</size></voxelSize></ViewSetup></ViewSetups></SequenceDescription>
<ViewRegistrations><ViewRegistration timepoint="7" setup="4">
<ViewTransform><affine>-1 0 0 5 0 1 0 0 0 0 1 0</affine></ViewTransform>
<ViewTransform><affine>1 0 0 1 0 1 0 0 0 0 6 0</affine></ViewTransform></ViewRegistration></ViewRegistrations></SpimData>"""


@pytest.mark.parametrize("declared", [None, "int16"])
def test_bigdataviewer_opens_by_either_file(cache, tmp_path, declared):
    cells = -noise((8, 12, 16), "i2")
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file["s04/resolutions"] = [[1.0, 1, 1], [2, 2, 1]]
        file["t00007/s04/0/cells"], file["t00007/s04/1/cells"] = cells, cells[:, ::2, ::2]
        if declared:
            file["s04"].attrs["dataType"] = declared
    (tmp_path / "v.xml").write_text(BDV_XML, encoding="utf-8", newline="\r\n")
    for name in ("v.h5", "v.xml"):
        cache.check(cells if declared else cells.view("u2"), tmp_path / name)
        info = cache.info(tmp_path / name)
        assert (info["spacing"], info["spacing_unit"]) == ([3, 0.5, 0.5], "micrometer")
        assert info["levels"][1]["scale"] == [1, 2, 2]
        assert info["transform"] == [[6, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, 4]]


def test_ilastik_tags_say_which_axis_is_which(cache, tmp_path):
    data = noise((2, 5, 6, 7, 3))
    path = write(tmp_path / "v.h5", data)
    assert "--axes" in cache.refusal(path)
    with h5py.File(path, "a") as file:
        file["v"].attrs["axistags"] = json.dumps({"axes": [{"key": key, "resolution": 0} for key in "txyzc"]})
    cache.check(data[1, ..., 2], path, "--time", 1, "--channel", 2)
    assert cache.info(path)["transform"] == [[0, 0, 1, 0], [0, 1, 0, 0], [1, 0, 0, 0]]


def test_netcdf_gives_axes_spacing_scaling_and_the_missing_value(cache, tmp_path):
    data = noise((2, 4, 5, 6), "i2")
    with netCDF4.Dataset(tmp_path / "v.nc", "w") as file:
        for name, count, step in zip(
            ("time", "height", "north", "east"), data.shape, (1, 100, -2, 3), strict=True
        ):
            file.createDimension(name, count)
            coordinate = file.createVariable(name, "f8", (name,))
            coordinate[:], coordinate.units = step * np.arange(count), "m" if name == "height" else "km"
        variable = file.createVariable("t2", "i2", tuple(file.dimensions), zlib=True, fill_value=-999)
        variable[:] = data
        variable.scale_factor, variable.add_offset = 0.5, 270.0
    cache.check(data[1], tmp_path / "v.nc", "--time", 1)
    info = cache.info(tmp_path / "v.nc")
    assert info["axis_names"] == ["time", "height", "north", "east"]
    assert (info["spacing"], info["spacing_unit"]) == (pytest.approx([0.1, 2, 3]), "kilometer")
    assert (info["value_scale"], info["value_offset"], info["missing_value"]) == (0.5, 270, -999)
    assert info["transform"][1][1] == -2


def test_nexus_names_the_array_to_show(cache, tmp_path):
    data = noise((4, 5, 6))
    path = write(write(tmp_path / "v.nxs", data, "entry/plot/counts"), data + 1, "entry/dark")
    assert "--array" in cache.refusal(path)
    with h5py.File(path, "a") as file:
        file["entry/plot"].attrs.update(signal="counts", axes=["angle", ".", "x"])
        file["entry/plot/x"] = np.arange(6) / 4
    cache.check(data, path)
    assert cache.info(path)["spacing"] == [None, None, 0.25]


def test_links_are_followed_from_the_files_own_folder(cache, tmp_path):
    data = noise((4, 5, 6))
    (tmp_path / "a/data").mkdir(parents=True)
    write(tmp_path / "a/data/é.h5", data, "group/v")
    with h5py.File(tmp_path / "a/v.h5", "w") as file:
        file["linked"] = h5py.ExternalLink("data/é.h5", "group")
    moved = shutil.move(tmp_path / "a", tmp_path / "b") / "v.h5"
    cache.check(data, moved)
    (tmp_path / "b/data/é.h5").unlink()
    assert "é.h5" in cache.refusal(moved)


def test_a_lost_source_of_a_virtual_dataset_costs_only_its_bricks(cache, tmp_path):
    data = noise((120, 20, 30))
    layout = h5py.VirtualLayout(data.shape, data.dtype)
    for i in range(3):
        part = data[40 * i : 40 * i + 40]
        write(tmp_path / f"{i}.h5", part, chunks=(5, 20, 30), **hdf5plugin.Bitshuffle())
        layout[40 * i : 40 * i + 40] = h5py.VirtualSource(f"{i}.h5", "v", part.shape)
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
    cache.check(data, tmp_path / "v.h5")
    (tmp_path / "2.h5").unlink()
    assert "2.h5" in cache.refusal(tmp_path / "v.h5")
    cache.check(data[:64], tmp_path / "v.h5", "--region", "0:64,:,:")
    for depth in (20, 50):
        write(tmp_path / "2.h5", noise((depth, 20, 30)))
        assert "not the size" in cache.refusal(tmp_path / "v.h5")
        (tmp_path / "2.h5").unlink()


def test_netcdf_coordinates_that_are_packed_or_rounded_and_its_default_marker(cache, tmp_path):
    with netCDF4.Dataset(tmp_path / "v.nc", "w") as file:
        for name, kind, values in (
            ("z", "f8", -np.arange(9)),
            ("y", "f4", 5e6 + 30.1 * np.arange(9)),
            ("x", "i2", np.arange(9) / 2),
        ):
            file.createDimension(name, 9)
            coordinate = file.createVariable(name, kind, (name,))
            coordinate.setncatts(
                {"units": "hPa" if name == "z" else "m", **({"scale_factor": 0.1} if name == "x" else {})}
            )
            coordinate[:] = values
        file.createVariable("v", "f4", ("z", "y", "x"))[:] = np.ma.masked_less(noise((9, 9, 9), "f4"), 50)
    info = cache.info(tmp_path / "v.nc")
    assert info["spacing"] == [None, pytest.approx(30.1, abs=0.1), pytest.approx(0.5)]
    assert info["missing_value"] == netCDF4.default_fillvals["f4"]


def test_virtual_datasets_that_grow_interleave_nest_and_leave_gaps(cache, tmp_path):
    def source(name, depth, seed):
        data = noise((depth, 40, 50), "i2", seed)
        write(tmp_path / name, data, chunks=(1, 40, 50), maxshape=(None, 40, 50))
        return h5py.VirtualSource(name, "v", data.shape, maxshape=(None, 40, 50))

    # Three writers take two frames in turn, and have got differently far.
    growing = h5py.VirtualLayout((1, 40, 50), "i2", maxshape=(None, 40, 50))
    for i, depth in enumerate((13, 8, 11)):
        place = h5py.h5s.create_simple((1, 40, 50), (h5py.h5s.UNLIMITED, 40, 50))
        place.select_hyperslab((2 * i, 0, 0), (h5py.h5s.UNLIMITED, 1, 1), (6, 1, 1), (2, 40, 50))
        taken = source(f"{i}.h5", depth, i)[0 : h5py.h5s.UNLIMITED]
        growing.dcpl.set_virtual(place, f"{i}.h5".encode(), b"v", taken.sel.id)
    with h5py.File(tmp_path / "growing.h5", "w") as file:
        file.create_virtual_dataset("v", growing, fillvalue=-7)
    outer = h5py.VirtualLayout((2, 20, 45, 60), "f4")
    inner = h5py.VirtualSource("growing.h5", "v", (37, 40, 50))
    outer[1, :18, 5:, 3:28] = inner[1::2, :, ::2]
    outer[1, 19, :40, :50] = source("3.h5", 1, 3)[0]
    with h5py.File(tmp_path / "outer.h5", "w") as file:
        file.create_virtual_dataset("v", outer, fillvalue=0.5)
    with h5py.File(tmp_path / "growing.h5") as file:
        frames = file["v"][:]
    assert len(frames) == 37 and (frames[36] > 0).all() and (frames[33] == -7).all()
    cache.check(frames, tmp_path / "growing.h5")
    expected = np.full((20, 45, 60), 0.5, "f4")
    expected[:18, 5:, 3:28], expected[19, :40, :50] = frames[1::2, :, ::2], noise((1, 40, 50), "i2", 3)
    cache.check(expected, tmp_path / "outer.h5", "--axes", "tzyx", "--time", 1)


# The start of each type's description in a file: class, flags, size, first bit, bits, and a float's fields.
TYPE_MESSAGES = {
    "<u2": bytes.fromhex("10000000 02000000 0000 1000"),
    "<f4": bytes.fromhex("11201f00 04000000 0000 2000 17 08 00 17"),
}


def has_hdf5_2(cache):
    return re.search(r"libhdf5[-\w]*\.so\.3\d\d", Path(f"/proc/{cache.process.pid}/maps").read_text())


def names_a_damaged_type(cache, *words):
    """HDF5 2 finds most such damage by itself."""
    of_the_library = "|out of bounds|zero|size does not match" if has_hdf5_2(cache) else ""
    return re.search(f"number type is damaged{of_the_library}", cache.refusal(*words))


def patch_type(path, dtype, at, *values):
    whole, message = bytearray(path.read_bytes()), TYPE_MESSAGES[dtype]
    assert whole.count(message) == 1
    start = whole.index(message) + at
    whole[start : start + len(values)] = values
    path.write_bytes(whole)
    return path


@pytest.mark.parametrize("chunks", [None, (4, 4, 4)])
@pytest.mark.parametrize(
    ("dtype", "at", "value"),
    [
        pytest.param("<u2", 8, 1, id="first-bit"),
        pytest.param("<u2", 10, 17, id="too-many-bits"),
        pytest.param("<u2", 10, 0, id="no-bits"),
        pytest.param("<f4", 2, 32, id="sign"),
        pytest.param("<f4", 12, 25, id="exponent"),
        pytest.param("<f4", 13, 0, id="no-exponent"),
        pytest.param("<f4", 14, 10, id="mantissa"),
    ],
)
def test_a_type_whose_bits_do_not_fit_its_bytes_is_refused(cache, tmp_path, chunks, dtype, at, value):
    path = write(tmp_path / "v.h5", noise((8, 8, 8), dtype), chunks=chunks)
    assert names_a_damaged_type(cache, patch_type(path, dtype, at, value))


def test_an_enumeration_that_is_narrower_than_its_integers_is_refused(cache, tmp_path):
    path = write(tmp_path / "v.h5", np.ones((8, 8, 8), h5py.enum_dtype({"a": 0, "b": 1}, "<u2")))
    # Its own size is in the four bytes before the description of its integers.
    assert names_a_damaged_type(cache, patch_type(path, "<u2", -4, 1))


def test_a_scale_factor_of_a_damaged_type_is_refused(cache, tmp_path):
    path = write(tmp_path / "v.h5", noise((8, 8, 8), "u1"))
    with h5py.File(path, "a") as file:
        file["v"].attrs["scale_factor"] = np.float32(2)
    assert names_a_damaged_type(cache, patch_type(path, "<f4", 12, 25))


def test_numbers_in_the_top_bits_of_their_bytes_are_read(cache, tmp_path):
    data = noise((8, 8, 8), "<u2")
    path = write(tmp_path / "v.h5", data, chunks=(4, 4, 4))
    cache.check(data >> 4, patch_type(path, "<u2", 8, 4, 0, 12, 0))


def test_a_chunk_that_decodes_short_is_an_error_behind_a_virtual_dataset_too(cache, tmp_path):
    data = noise((80, 8, 8))
    with h5py.File(write(tmp_path / "part.h5", data, chunks=(8, 8, 8), compression="gzip"), "a") as file:
        file["v"].id.write_direct_chunk((72, 0, 0), zlib.compress(data[:4].tobytes()))
    layout = h5py.VirtualLayout(data.shape, data.dtype)
    layout[:] = h5py.VirtualSource("part.h5", "v", data.shape)
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
    assert "part.h5: it holds 512 bytes" in cache.refusal(tmp_path / "v.h5")
    cache.check(data[:32], tmp_path / "v.h5", "--region", "0:32,:,:")


@pytest.mark.parametrize("options", [hdf5plugin.BZip2(), {"compression": "szip"}])
def test_so_is_one_of_szip_or_a_plugin(tmp_path, options):
    data = noise((8, 16, 16))
    path = write(
        write(tmp_path / "v.h5", data, chunks=data.shape, **options),
        data[:4],
        "half",
        chunks=(4, 16, 16),
        **options,
    )
    with daemon(tmp_path, HDF5_PLUGIN_PATH=hdf5plugin.PLUGIN_PATH) as cache:
        cache.check(data, path, "--array", "v")
        with h5py.File(path, "a") as file:
            file["v"].id.write_direct_chunk((0, 0, 0), file["half"].id.read_direct_chunk((0, 0, 0))[1])
        assert "2048 bytes" in cache.refusal(path, "--array", "v")


@pytest.mark.parametrize("name", ["time", "level"])
@pytest.mark.parametrize(
    ("dtype", "fill"), [("i2", None), ("f4", None), ("u8", None), ("i1", -7), ("f8", False)]
)
def test_a_netcdf_variable_is_as_long_as_its_unlimited_axis(cache, tmp_path, name, dtype, fill):
    with netCDF4.Dataset(tmp_path / "v.nc", "w") as file:
        for axis, length in ((name, None), ("y", 5), ("x", 6)):
            file.createDimension(axis, length)
        file.createVariable("v", dtype, tuple(file.dimensions), fill_value=fill)[:2] = noise((2, 5, 6))
        file.createVariable("longer", "f4", (name,))[:70] = 1
    expected = np.full((70, 5, 6), fill or netCDF4.default_fillvals[dtype], dtype)
    expected[:2] = noise((2, 5, 6))
    if name == "level":
        cache.check(expected, tmp_path / "v.nc")
    for time in (1, 69) if name == "time" else ():
        cache.check(expected[time, None], tmp_path / "v.nc", "--time", time)


@pytest.mark.parametrize("spelling", ["degrees_{}", "degree_{}", "degrees{}"])
def test_degrees_as_cf_spells_them(cache, tmp_path, spelling):
    with netCDF4.Dataset(tmp_path / "v.nc", "w") as file:
        for name, step in (("z", 1), ("N", 2), ("E", 3)):
            file.createDimension(name, 4)
            file.createVariable(name, "f8", (name,))[:] = step * np.arange(4)
            file[name].units = "hPa" if name == "z" else spelling.format(name)
        file.createVariable("v", "f4", tuple(file.dimensions))[:] = 1
    assert cache.info(tmp_path / "v.nc")["spacing"] == [None, 2, 3]


@pytest.mark.parametrize(
    ("given", "scale"), [("0.01", 0.01), (0, 0), ("a tenth", None), (np.nan, None), ([2, 2, 2], 1)]
)
def test_a_scale_factor_is_one_number_or_refused(cache, tmp_path, given, scale):
    with h5py.File(write(tmp_path / "v.h5", noise((4, 4, 4))), "a") as file:
        file["v"].attrs.update(scale_factor=given, add_offset=5)
    if scale is None:
        assert "scale_factor" in cache.refusal(tmp_path / "v.h5")
    else:
        info = cache.info(tmp_path / "v.h5")
        assert (info["value_scale"], info["value_offset"]) == (scale, 5)


def test_netcdf_has_no_list_for_a_scale_factor(cache, tmp_path):
    with netCDF4.Dataset(tmp_path / "v.nc", "w") as file:
        for name in "zyx":
            file.createDimension(name, 2)
        file.createVariable("v", "i2", tuple("zyx")).scale_factor = [1, 2]
    assert "scale_factor" in cache.refusal(tmp_path / "v.nc")


def write_minc(path, data, names, least, greatest):
    with h5py.File(path, "w") as file:
        group = file.create_group("minc-2.0/image/0")
        image = group.create_dataset("image", data=data, chunks=True)
        image.attrs.update(dimorder=np.bytes_(",".join(names)), valid_range=[0.0, 200.0])
        for name, values in (("image-min", least), ("image-max", greatest)):
            group[name] = np.asarray(values, "f8")
        cosines = {"xspace": [0, 1, 0], "yspace": [-1, 0, 0], "zspace": [0, 0, 1], "time": [0, 0, 0]}
        for step, name in enumerate(names, 1):
            dimension = file.create_dataset(f"minc-2.0/dimensions/{name}", (), "i4")
            dimension.attrs.update(
                step=-step, start=10 * step, direction_cosines=np.array(cosines[name], "f8")
            )
    return path


@pytest.mark.parametrize("ranges", [(), (2,), (2, 40)])
def test_minc_is_served_as_its_real_values(cache, tmp_path, ranges):
    data, least = noise((2, 40, 6, 7), "u1"), -noise(ranges, "f8")
    path = write_minc(tmp_path / "v.mnc", data, ["time", "yspace", "zspace", "xspace"], least, least + 50)
    real = data / 4 + least.reshape(ranges + (1,) * (4 - len(ranges)))
    cache.check(real[1].astype("f4"), path, "--time", 1)
    info = cache.info(path)
    assert (info["world"], info["transform"]) == ("RAS", [[0, -3, 0, 30], [0, 0, -4, 40], [2, 0, 0, -20]])


def test_minc_labels_keep_their_type(cache, tmp_path):
    data = noise((5, 6, 7), "u1")
    cache.check(data, write_minc(tmp_path / "v.mnc", data, ["zspace", "yspace", "xspace"], 0, 200))


def test_a_fill_value_and_another_missing_value_are_both_left_out_of_means(cache, tmp_path):
    data = np.full((2, 2, 130), 10, "i2")
    data[0, 0], data[1, 1] = 32766, -32767
    with netCDF4.Dataset(tmp_path / "v.nc", "w") as file:
        for name, length in zip("zyx", data.shape, strict=True):
            file.createDimension(name, length)
        variable = file.createVariable("v", "i2", tuple("zyx"), fill_value=-32767)
        variable[...] = data
        variable.missing_value = np.int16(32766)
    cache.check(np.full((1, 1, 65), 10, "i2"), tmp_path / "v.nc", "--level", 1)
    with netCDF4.Dataset(tmp_path / "v.nc", "a") as file:
        file["v"].missing_value = np.array([32766, 32765], "i2")
    assert "more than two" in cache.refusal(tmp_path / "v.nc")


def test_info_says_that_matlabs_axes_are_reversed(cache, tmp_path):
    with h5py.File(tmp_path / "v.mat", "w", userblock_size=512) as file:
        file.create_dataset("A", data=noise((3, 4, 5))).attrs["MATLAB_class"] = np.bytes_("uint16")
    assert "MATLAB stores its axes reversed" in cache.output("info", tmp_path / "v.mat")


@pytest.mark.parametrize("maxshape", [None, (None, 40, 70), (None, None, None)])
def test_the_latest_format_is_read_by_hdf5_2_and_named_by_others(cache, tmp_path, maxshape):
    data = noise((20, 40, 70))
    data[8:] = 0
    with h5py.File(tmp_path / "v.h5", "w", libver="latest") as file:
        array = file.create_dataset(
            "v", data.shape, "u2", chunks=(8, 16, 16), compression="gzip", maxshape=maxshape
        )
        array[:8] = data[:8]
    if has_hdf5_2(cache):
        cache.check(data, tmp_path / "v.h5")
    else:
        assert "HDF5 2" in cache.refusal(tmp_path / "v.h5")
