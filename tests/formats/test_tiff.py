import numpy as np
import pytest
import tifffile
from conftest import noise
from PIL import Image

LAYOUTS = [
    {},
    {"byteorder": ">", "rowsperstrip": 7},
    {"bigtiff": True, "compression": "zlib", "predictor": True},
    {"compression": "lzw", "tile": (16, 32)},
    {"compression": "zstd", "rowsperstrip": 3},
    {"compression": "packbits"},
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f2"])
def test_stacks(cache, tmp_path, layout, dtype):
    data = noise((9, 37, 45), dtype)
    tifffile.imwrite(tmp_path / "v.dat", data, metadata=None, **layout)
    cache.check(data.astype("f4" if dtype == "f2" else dtype), tmp_path / "v.dat")


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_the_samples_of_a_pixel_are_channels(cache, tmp_path, planar):
    data = noise((5, 20, 30, 3), "u1")
    stored = data if planar == "contig" else np.moveaxis(data, 3, 1)
    tifffile.imwrite(tmp_path / "v.tif", stored, photometric="rgb", planarconfig=planar)
    cache.check(data[..., 2], tmp_path / "v.tif", "--channel", 2)


@pytest.mark.parametrize("one_page", [False, True])
def test_imagej_hyperstacks_also_as_they_are_past_4_gib(cache, tmp_path, one_page):
    data = noise((2, 5, 3, 20, 30))
    metadata = {"axes": "TZCYX", "spacing": 1.5, "unit": "\\u00B5m"}
    tifffile.imwrite(
        tmp_path / "v.tif",
        data,
        imagej=True,
        truncate=one_page,
        byteorder=">",
        resolution=(4, 2),
        metadata=metadata,
    )
    cache.check(data[1, :, 2], tmp_path / "v.tif", "--time", 1, "--channel", 2)
    info = cache.info(tmp_path / "v.tif")
    assert (info["spacing"], info["spacing_unit"]) == ([1.5, 0.5, 0.25], "micrometer")


def test_an_imagej_file_of_5_gib(cache, tmp_path):
    stack = tifffile.memmap(
        tmp_path / "v.tif",
        shape=(640, 2048, 2048),
        dtype="u2",
        imagej=True,
        truncate=True,
        metadata={"axes": "ZYX"},
    )
    stack[-2:, -40:, -50:] = corner = noise((2, 40, 50))
    stack.flush()
    cache.check(corner, tmp_path / "v.tif", "--region", "638:,2008:,1998:")


def test_axes_that_tifffile_does_not_name_are_asked_for(cache, tmp_path):
    data = noise((2, 5, 20, 30))
    tifffile.imwrite(tmp_path / "v.tif", data)
    assert "--axes" in cache.refusal(tmp_path / "v.tif")
    cache.check(data[1], tmp_path / "v.tif", "--axes", "czyx", "--channel", 1)
    tifffile.imwrite(tmp_path / "v.tif", data, metadata={"axes": "ZTYX"})
    cache.check(data[:, 3], tmp_path / "v.tif", "--time", 3)


@pytest.mark.parametrize("axes", ["TCZYX", "ZTCYX"])
def test_ome_tiff_with_a_pyramid_and_two_images(cache, tmp_path, axes):
    data = noise((2, 3, 5, 64, 96))
    stored = data.transpose(["TCZYX".index(axis) for axis in axes])
    sizes = {"PhysicalSizeX": 0.2, "PhysicalSizeY": 0.2, "PhysicalSizeZ": 700, "PhysicalSizeZUnit": "nm"}
    path = tmp_path / "v.ome.tif"
    with tifffile.TiffWriter(path) as file:
        file.write(data[0, 0] + 1, metadata={"axes": "ZYX", "Name": "overview"})
        file.write(
            stored,
            subifds=1,
            tile=(32, 32),
            photometric="minisblack",
            metadata={"axes": axes, "Name": "cells", **sizes},
        )
        file.write(stored[..., ::2, ::2], subfiletype=1, tile=(32, 32), photometric="minisblack")
    assert "overview" in cache.refusal(path)
    cache.check(data[1, 2], path, "--array", "cells", "--time", 1, "--channel", 2)
    cache.check(data[0, 1, :, ::2, ::2], path, "--array", "cells", "--channel", 1, "--level", 1)
    assert cache.info(path, "--array", "cells")["spacing"] == pytest.approx([0.7, 0.2, 0.2])


def test_ome_tiff_over_several_files(cache, tmp_path):
    data = noise((2, 5, 20, 30))
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="5"><UUID FileName="c{c}.tif">urn:{c}</UUID></TiffData>'
        for c in range(2)
    )
    pixels = f'<Pixels DimensionOrder="XYZCT" SizeX="30" SizeY="20" SizeZ="5" SizeC="2" SizeT="1">{planes}</Pixels>'
    for c in range(2):
        xml = f'<OME UUID="urn:{c}"><Image ID="Image:0">{pixels}</Image></OME>'
        tifffile.imwrite(tmp_path / f"c{c}.tif", data[c], description=xml, metadata=None)
    cache.check(data[1], tmp_path / "c0.tif", "--channel", 1)
    cache.check(data[1], tmp_path, "--channel", 1)
    (tmp_path / "c1.tif").unlink()
    assert "c1.tif" in cache.refusal(tmp_path / "c0.tif", "--channel", 1)


def test_a_folder_of_slices_is_in_natural_order(cache, tmp_path):
    data = noise((70, 20, 30))
    for z, plane in enumerate(data):
        tifffile.imwrite(
            tmp_path / f"Étude 3_z{z}.{'TIF' if z % 2 else 'tiff'}",
            plane,
            compression="zlib" if z % 3 else None,
        )
    (tmp_path / "._Étude 3_z0.tiff").write_text("Finder's")
    (tmp_path / "notes.txt").write_text("scan")
    cache.check(data, tmp_path)
    tifffile.imwrite(tmp_path / "Étude 3_z69.TIF", data[0, :10])
    assert "z69" in cache.refusal(tmp_path)
    cache.check(data[:64], tmp_path, "--region", "0:64,:,:")
    tifffile.imwrite(tmp_path / "Étude 3_z002.tif", data[0])
    assert "same place" in cache.refusal(tmp_path)


@pytest.mark.parametrize(
    "options", [{}, {"compression": "zlib"}, {"imagej": True}, {"imagej": True, "truncate": True}]
)
def test_a_truncated_stack_is_an_error(cache, tmp_path, options):
    path = tmp_path / "v.tif"
    tifffile.imwrite(path, noise((9, 40, 50)), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "v.tif" in cache.refusal(path)


def slices_named(folder, names):
    data = noise((len(names), 8, 8))
    for name, plane in zip(names, data, strict=True):
        tifffile.imwrite(folder / f"{name}.tif", plane)
    return data


@pytest.mark.parametrize(
    "names",
    [
        "z-10 z-5 z0 z5",
        "z-2 z-6 z-10",
        "z0.50 z0.75 z1.00",
        "1201_9 1207_10 1259_11",
        "z0 z3 z7 z10",
        "xaa xab",
    ],
)
def test_signs_hyphens_and_decimals_in_the_names_of_slices(cache, tmp_path, names):
    cache.check(slices_named(tmp_path, names.split()), tmp_path)


@pytest.mark.parametrize(
    ("names", "word"),
    [
        ("z1.25 z1.5", "decimal"),
        ("t0_z0 t0_z1 t1_z0 t1_z1", "series"),
        ("overview z1 z2", "series"),
        ("dapi1 dapi2 gfp1 gfp2", "series"),
        ("z0_ch00 z0_ch01 z1_ch00 z1_ch01", "channel"),
    ],
)
def test_names_that_leave_a_doubt_are_refused(cache, tmp_path, names, word):
    slices_named(tmp_path, names.split())
    assert word in cache.refusal(tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"truncate": True},
        {"imagej": True},
        {"ome": True},
        {"photometric": "rgb", "planarconfig": "separate"},
        {"description": "by:OMEGA"},
    ],
)
def test_any_three_planes_can_be_taken_as_a_volume(cache, tmp_path, options):
    data = noise((3, 8, 9))
    tifffile.imwrite(tmp_path / "v.tif", data, **({"photometric": "minisblack"} | options))
    cache.check(data, tmp_path / "v.tif", "--axes", "zyx")


def test_a_short_strip_is_not_filled_from_what_follows(cache, tmp_path):
    tifffile.imwrite(tmp_path / "v.tif", noise((16, 16)), rowsperstrip=8)
    with tifffile.TiffFile(tmp_path / "v.tif", mode="r+") as file:
        file.pages[0].tags["StripByteCounts"].overwrite((100, 256))
    assert "rows 0 to 8" in cache.refusal(tmp_path / "v.tif")


@pytest.mark.parametrize(
    ("names", "lost"),
    [("s08 s09 s11 s12", "10"), ("s0 s20 s30", "10"), ("z0.5 z1.0 z2.0", "1.5"), ("z-2 z0 z1", "-1")],
)
def test_a_lost_slice_is_named_unless_gaps_are_to_be_closed(cache, tmp_path, names, lost):
    data = slices_named(tmp_path, names.split())
    assert f"slice {lost} " in cache.refusal(tmp_path)
    cache.check(data, tmp_path, "--close-gaps")


@pytest.mark.parametrize("imagej", [True, False])
@pytest.mark.parametrize("first", [(5, 8, 8), (8, 8)])
def test_a_stack_of_one_page_is_no_slice(cache, tmp_path, imagej, first):
    for number, shape in enumerate([first, (5, 8, 8)]):
        tifffile.imwrite(tmp_path / f"{number}.tif", noise(shape), imagej=imagej, truncate=True)
    assert "is a stack" in cache.refusal(tmp_path)


@pytest.mark.parametrize("names", ["z0.0um z0.2um z0.5um z0.8um z1.0um", "scan1_aaa scan1_aab scan1_aac"])
def test_rounded_positions_and_letters_are_no_gaps(cache, tmp_path, names):
    cache.check(slices_named(tmp_path, names.split()), tmp_path)


@pytest.mark.parametrize("stray", ["a_rec_spr", "MAX_a"])
def test_a_stray_file_among_slices_is_named(cache, tmp_path, stray):
    slices_named(tmp_path, ["a_rec0", "a_rec1", "a_rec2", stray])
    assert f"{stray}.tif is not named like" in cache.refusal(tmp_path)


@pytest.mark.parametrize("no_data", [None, 7])
def test_a_tile_that_was_never_written_is_fill(cache, tmp_path, no_data):
    tile = noise((16, 16))
    tags = [(42113, "s", 0, str(no_data), False)] if no_data else []
    tiles = iter([tile, None, tile, None])
    tifffile.imwrite(tmp_path / "v.tif", tiles, shape=(2, 16, 32), dtype="u2", tile=(16, 16), extratags=tags)
    expected = np.full((2, 16, 32), no_data or 0, "u2")
    expected[:, :, :16] = tile
    cache.check(expected, tmp_path / "v.tif")
    assert cache.info(tmp_path / "v.tif")["missing_value"] == no_data


def test_a_strip_that_was_never_written_is_of_a_write_that_was_cut_off(cache, tmp_path):
    tifffile.imwrite(tmp_path / "v.tif", noise((16, 16)), rowsperstrip=8, compression="zlib")
    with tifffile.TiffFile(tmp_path / "v.tif", mode="r+") as file:
        for name in ("StripOffsets", "StripByteCounts"):
            tag = file.pages[0].tags[name]
            tag.overwrite((tag.value[0], 0))
    assert "rows 8 to 16" in cache.refusal(tmp_path / "v.tif")


@pytest.mark.parametrize(
    ("bits", "options"),
    [
        (1, {}),
        (1, {"compression": "zlib", "tile": (16, 16)}),
        (4, {"rowsperstrip": 3}),
        (12, {}),
        (12, {"tile": (16, 32)}),
        (14, {"rowsperstrip": 7}),
        (18, {}),
    ],
)
def test_samples_that_are_not_whole_bytes(cache, tmp_path, bits, options):
    data = np.random.default_rng(0).integers(0, 2**bits, (5, 20, 37)).astype(np.min_scalar_type(2**bits - 1))
    stored = {"data": data > 0} if bits == 1 else {"data": data, "bitspersample": bits}
    tifffile.imwrite(tmp_path / "v.tif", **stored, photometric="minisblack", **options)
    cache.check(data, tmp_path / "v.tif")


def test_a_fax_page(cache, tmp_path):
    data = noise((1, 40, 70), "u1") // 100
    Image.fromarray(data[0] > 0).save(tmp_path / "v.tif", compression="group4")
    cache.check(data, tmp_path / "v.tif")
    whole = (tmp_path / "v.tif").read_bytes()
    (tmp_path / "v.tif").write_bytes(whole[:100] + bytes(40) + whole[140:])
    assert "rows 0 to" in cache.refusal(tmp_path / "v.tif")


@pytest.mark.parametrize("holder", ["set.companion.ome", "a0.ome.tif"])
def test_an_ome_set_opens_by_any_member(cache, tmp_path, holder):
    data = {"a": noise((3, 20, 30)), "b": noise((3, 20, 30), seed=1)}
    images = "".join(
        f'<Image Name="{name}"><Pixels DimensionOrder="XYZCT" SizeZ="3" SizeC="1" SizeT="1">'
        + "".join(
            f'<TiffData FirstZ="{2 - n}" IFD="0"><UUID FileName="{name}{n}.ome.tif">id:{name}{n}</UUID></TiffData>'
            for n in range(3)
        )
        + "</Pixels></Image>"
        for name in data
    )
    xml = f'<OME UUID="id:a0">{images}</OME>'
    (tmp_path / holder).write_text("\ufeff" + xml)
    for name, n in ((name, n) for name in data for n in range(3)):
        path = tmp_path / f"{name}{n}.ome.tif"
        pointer = f'<OME UUID="id:{name}{n}"><BinaryOnly MetadataFile="{holder}" UUID="id:a0"/></OME>'
        tifffile.imwrite(
            path, data[name][2 - n], description=xml if path.name == holder else pointer, metadata=None
        )
    cache.check(data["a"], tmp_path / holder, "--array", "a")
    cache.check(data["b"], tmp_path / "b1.ome.tif")
    (tmp_path / "b1.ome.tif").rename(tmp_path / "other.ome.tif")
    assert "old name" in cache.refusal(tmp_path / "other.ome.tif")
    assert "b1.ome.tif" in cache.refusal(tmp_path / "b2.ome.tif")
    (tmp_path / holder).unlink()
    assert f"{holder}, which is missing" in cache.refusal(tmp_path / "a1.ome.tif")
