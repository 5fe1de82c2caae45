"""What programs mean by the pages of their TIFF files."""

import itertools
import struct

import numpy as np
import pytest
import tifffile
from conftest import noise

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
LENGTHS = {"T": 2, "C": 2, "Z": 5, "Y": 10, "X": 12}


def last_volume(data, axes):
    return data[tuple(-1 if axis in "TC" else slice(None) for axis in axes)]


def last_of(axes, lengths=LENGTHS):
    return [
        "--time",
        lengths["T"] - 1 if "T" in axes else 0,
        "--channel",
        lengths["C"] - 1 if "C" in axes else 0,
    ]


@pytest.mark.parametrize(
    "options", [{}, {"compression": "zlib", "description": "my scan"}, {"truncate": True}]
)
@pytest.mark.parametrize(
    ("axes", "others"),
    [
        ("CZYX", {"Z": 4}),
        ("CZYX", {}),
        ("ZYX", {"Z": 3}),
        ("ZYX", {"X": 3}),
        ("ZYXC", {}),
        ("ZYXC", {"C": 3}),
        ("ZYCX", {}),
        ("TZCYX", {"C": 3}),
        ("XYZT", {}),
        ("YXZ", {"Z": 4}),
    ],
)
def test_the_axes_that_tifffile_notes_hold_however_it_cuts_the_pages(cache, tmp_path, axes, others, options):
    lengths = LENGTHS | others
    data = noise([lengths[axis] for axis in axes], "u1")
    tifffile.imwrite(tmp_path / "v.tif", data, metadata={"axes": axes}, **options)
    cache.check(last_volume(data, axes), tmp_path / "v.tif", *last_of(axes, lengths))


@pytest.mark.parametrize("channels", [2, 3])
def test_channels_last_can_be_named_by_the_caller(cache, tmp_path, channels):
    data = noise((5, 10, 12, channels))
    tifffile.imwrite(tmp_path / "v.tif", data)
    cache.check(data[..., 1], tmp_path / "v.tif", "--axes", "zyxc", "--channel", 1)


def appended(path, parts, **metadata):
    for part in parts:
        tifffile.imwrite(path, part, append=True, metadata=metadata)
    return path


def test_series_that_are_slices_make_one_volume(cache, tmp_path):
    data = noise((6, 2, 10, 12))
    cache.check(data[:, 0], appended(tmp_path / "a.tif", data[:, 0]))
    cache.check(data[:, 0], appended(tmp_path / "b.tif", data[:, :1], axes="ZYX"))
    cache.check(data[:, 1], appended(tmp_path / "c.tif", data, axes="CYX"), "--channel", 1)


def test_other_series_are_arrays_to_choose_from(cache, tmp_path):
    data = noise((2, 5, 10, 12))
    path = appended(tmp_path / "v.tif", data)
    assert "--array" in cache.refusal(path) and "--axes zyx" in cache.refusal(path)
    cache.check(data[1], path, "--array", 1)
    cache.check(data[1], path, "--axes", "tzyx", "--time", 1)
    cache.check(data.reshape(10, 10, 12), path, "--axes", "zyx")
    mask = noise((6, 7, 8), "u1")
    cache.check(mask, appended(path, [mask], name="mask"), "--array", "mask")


def test_a_note_that_does_not_fit_the_pages_is_not_passed_over(cache, tmp_path):
    data = noise((9, 10, 12))
    tifffile.imwrite(tmp_path / "v.tif", data, description='{"shape": [5, 2, 10, 12]}', metadata=None)
    assert "9 pages" in cache.refusal(tmp_path / "v.tif")
    cache.check(data, tmp_path / "v.tif", "--axes", "zyx")


@pytest.mark.parametrize("note", [[6, 20, 24], [24, 20, 6], [48, 20], [2880]])
def test_a_note_of_another_array_never_cuts_the_pages_anew(cache, tmp_path, note):
    data = noise((6, 24, 20))
    cache.check(data, described(tmp_path / "v.tif", data, f'{{"shape": {note}}}'))


def test_slices_that_are_noted_in_different_ways_make_one_volume(cache, tmp_path):
    data = noise((3, 10, 12))
    cache.check(data, appended(tmp_path / "v.tif", [data[:1], data[1], data[2]]))


def test_imagejs_order_does_not_matter_to_slices_alone(cache, tmp_path):
    data = noise((5, 10, 12))
    cache.check(data, described(tmp_path / "v.tif", data, "ImageJ=1.11a\nimages=5\nslices=5\norder=ZYX"))


def described(path, pages, text, **options):
    pages = pages.reshape(-1, *pages.shape[-2:])
    tifffile.imwrite(path, pages, description=text, metadata=None, photometric="minisblack", **options)
    return path


@pytest.mark.parametrize("order", map("".join, itertools.permutations("czt")))
def test_imagejs_order(cache, tmp_path, order):
    axes = order[::-1].upper() + "YX"
    data = noise([LENGTHS[axis] for axis in axes])
    text = f"ImageJ=1.54\nimages=20\nchannels=2\nslices=5\nframes=2\norder={order}\n"
    cache.check(
        data.transpose([axes.index(axis) for axis in "TCZYX"])[1, 0],
        described(tmp_path / "v.tif", data, text),
        "--time",
        1,
    )
    assert "'zc'" in cache.refusal(described(tmp_path / "w.tif", data, text.replace(order, "zc")))


@pytest.mark.parametrize(("pixels", "unit"), [(2, "NONE"), (2, "INCH"), (20_000, "CENTIMETER")])
def test_imagejs_unit_and_origin(cache, tmp_path, pixels, unit):
    text = "ImageJ=1.54\nimages=5\nslices=5\nunit=micron\nspacing=2\nxorigin=4\nyorigin=-6\nzorigin=1\n"
    path = described(
        tmp_path / "v.tif", noise((5, 8, 8)), text, resolution=(pixels, pixels), resolutionunit=unit
    )
    info = cache.info(path)
    assert info["spacing_unit"] == "micrometer"
    assert np.array(info["transform"]) == pytest.approx(
        np.array([[2, 0, 0, -2], [0, 0.5, 0, 3], [0, 0, 0.5, -2]])
    )


def scanimage(path, pages, first=1, **fields):
    lines = [f"SI.{name.replace('_', '.')} = {value}" for name, value in fields.items()]
    return described(path, pages, f"frameNumbers = {first}", software="\n".join(lines))


def test_scanimage(cache, tmp_path):
    path, stack = tmp_path / "v.tif", {"hChannels_channelSave": "[1;3]", "hStackManager_numSlices": 5}
    slow = noise((5, 3, 2, 8, 9), "i2")
    scanimage(path, slow, **stack, hStackManager_framesPerSlice=6, hScan2D_logAverageFactor=2)
    cache.check(slow[:, 2, 1], path, "--time", 2, "--channel", 1)
    scanimage(path, slow, **stack, hStackManager_enable="false", hStackManager_framesPerSlice="Inf")
    cache.check(slow[None, 4, 2, 1], path, "--time", 14, "--channel", 1)

    fast = noise((3, 7, 2, 8, 9), "i2")
    stack |= {
        "hFastZ_enable": "true",
        "hFastZ_discardFlybackFrames": "true",
        "hFastZ_numDiscardFlybackFrames": 2,
    }
    stopped = fast.reshape(-1, 8, 9)[:-9]
    cache.check(fast[1, :5, 1], scanimage(path, stopped, **stack), "--time", 1, "--channel", 1)
    assert cache.info(path)["time_points"] == 2
    assert "middle of a volume" in cache.refusal(scanimage(path, stopped, first=10, **stack))
    cache.check(stopped, path, "--axes", "zyx")


def test_a_zeiss_lsm_file_has_its_time_points(cache, tmp_path):
    data = noise((2, 5, 8, 9))

    def write(positions):
        info = struct.pack("<10i6dH", 0x400494C, 90, 9, 8, 5, 1, 2, 2, 0, 0, 1e-7, 1e-7, 2e-6, 0, 0, 0, 6)
        return described(
            tmp_path / "v.lsm", np.stack([data] * positions), None, extratags=[(34412, "B", 90, info, True)]
        )

    cache.check(data[1], write(1), "--time", 1)
    assert cache.info(tmp_path / "v.lsm")["spacing"] == pytest.approx([2, 0.1, 0.1])
    assert "LSM" in cache.refusal(write(2))


@pytest.mark.parametrize(
    ("word", "text", "options"),
    [
        ("ScanImage", "state.configPath=''", {}),
        ("FluoView", None, {"extratags": [(34362, "d", 8, (0.0,) * 8, True)]}),
        ("Micro-Manager", None, {"extratags": [(51123, "s", 0, "{}", True)]}),
        ("QPTIFF", None, {"software": "PerkinElmer-QPI"}),
        ("slide", "Aperio Image Library", {}),
    ],
)
def test_a_layout_that_is_not_understood_is_named(cache, tmp_path, word, text, options):
    data = noise((6, 8, 9))
    assert word in cache.refusal(described(tmp_path / "v.tif", data, text, **options))
    cache.check(data, tmp_path / "v.tif", "--axes", "zyx")


def test_a_metamorph_stack_is_not_taken_for_its_first_plane(cache, tmp_path):
    tifffile.imwrite(
        tmp_path / "v.stk", noise((8, 9)), metadata=None, extratags=[(33629, "2I", 3, (1,) * 6, True)]
    )
    assert "STK" in cache.refusal(tmp_path / "v.stk")


def test_each_ome_image_has_its_own_pages(cache, tmp_path):
    colours, grey = noise((16, 16, 3), "u1"), noise((5, 3, 20, 32))
    with tifffile.TiffWriter(tmp_path / "v.ome.tif") as file:
        file.write(colours, photometric="rgb", metadata={"Name": "a"})
        file.write(grey, photometric="minisblack", metadata={"axes": "ZCYX", "Name": "b"})
    cache.check(colours[None, ..., 2], tmp_path / "v.ome.tif", "--array", "a", "--channel", 2)
    cache.check(grey[:, 1], tmp_path / "v.ome.tif", "--array", "b", "--channel", 1)


def ome(path, data, files, own=None, first=0, notes=""):
    """`files` has the name and the id of each channel's."""
    planes = "".join(
        f'<TiffData FirstC="{c + first}" PlaneCount="5"><UUID FileName="{name}">{uuid}</UUID></TiffData>'
        for c, (name, uuid) in enumerate(files.items())
    )
    pixels = f'<Pixels DimensionOrder="XYZCT" SizeX="9" SizeY="8" SizeZ="5" SizeC="{len(files)}" SizeT="1">{planes}</Pixels>'
    root = f'<OME UUID="{own}">' if own else "<OME>"
    return described(
        path, data, f'{root}<Image ID="Image:0">{pixels}<AnnotationRef ID="n"/></Image>{notes}</OME>'
    )


def test_a_renamed_ome_tiff_is_read_and_not_the_file_that_has_its_old_name(cache, tmp_path):
    data = noise((2, 5, 8, 9))
    kept = ome(tmp_path / "kept.tif", data[0], {"scan.tif": "urn:0"})
    cache.check(data[0], kept)
    ome(tmp_path / "scan.tif", data[1], {"scan.tif": "urn:1"})
    cache.check(data[0], kept)


def test_the_files_of_an_ome_set_must_be_the_ones_that_it_names(cache, tmp_path):
    data, files = noise((2, 5, 8, 9)), {"a.tif": "urn:0", "b.tif": "urn:1"}
    ome(tmp_path / "b.tif", data[1], files, "urn:9")
    renamed = ome(tmp_path / "c.tif", data[0], files, "urn:0")
    cache.check(data[0], renamed)
    assert "another UUID" in cache.refusal(renamed, "--channel", 1)
    assert "old name" in cache.refusal(ome(tmp_path / "c.tif", data[0], files))


def test_ome_planes_that_are_not_where_they_seem_are_refused(cache, tmp_path):
    data, files = noise((5, 8, 9)), {"v.tif": "urn:0"}
    assert "FirstC" in cache.refusal(ome(tmp_path / "v.tif", data, files, first=1))
    fold = '<StructuredAnnotations><XMLAnnotation ID="n"><Value><Modulo><ModuloAlongZ/></Modulo></Value></XMLAnnotation></StructuredAnnotations>'
    assert "ModuloAlongZ" in cache.refusal(ome(tmp_path / "v.tif", data, files, notes=fold))
    cache.check(data, tmp_path / "v.tif", "--axes", "tczyx")
