import base64
import json
import struct
import zipfile

import numcodecs
import numpy as np
import pytest
import zarr
from conftest import daemon, noise
from web_server import serving
from zarr import codecs

V2 = [
    {"compressors": None, "order": "F"},
    {"compressors": numcodecs.Blosc("lz4", shuffle=2)},
    {"compressors": numcodecs.Zstd(), "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    {"compressors": numcodecs.GZip()},
    {"compressors": numcodecs.Zlib(), "filters": [numcodecs.Shuffle(2)]},
    {"compressors": numcodecs.LZ4(), "filters": [numcodecs.Shuffle(0)]},
]
V3 = [
    {},
    {
        "compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()],
        "serializer": codecs.BytesCodec(endian="big"),
    },
    {"compressors": codecs.BloscCodec(), "filters": [codecs.TransposeCodec(order=(1, 2, 0))]},
    {"chunk_key_encoding": {"name": "default", "separator": "."}},
    {"shards": (20, 36, 14)},
    {
        "shards": {"shape": (10, 12, 28), "index_location": "start"},
        "filters": [codecs.TransposeCodec(order=(2, 0, 1))],
    },
]
LAYOUTS = [{"zarr_format": 2, **each} for each in V2] + V3


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("dtype", "fill"), [(">u2", 7), ("f4", np.nan), ("i8", -(2**62) - 1), ("f2", 0.1), ("u1", 0)]
)
def test_every_layout_reads_as_zarr_python_reads_it(cache, tmp_path, layout, dtype, fill):
    array = zarr.create_array(
        tmp_path / "v", shape=(33, 40, 45), chunks=(10, 12, 14), dtype=dtype, fill_value=fill, **layout
    )
    array[5:, :25] = noise((28, 25, 45), dtype)
    cache.check(array[:].astype("f4" if dtype == "f2" else dtype), tmp_path / "v")


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_has_its_levels_scales_and_offsets(cache, tmp_path, version):
    data = noise((2, 3, 10, 40, 40))
    group = zarr.create_group(tmp_path / "v", zarr_format=version)
    datasets = []
    for name, step in (("s0", 1), ("s1", 3)):
        group.create_array(name, data=data[..., ::step, ::step].copy(), chunks=(2, 2, 4, 16, 16))
        scale = {"type": "scale", "scale": [1, 1, 2, 0.5 * step, 0.5 * step]}
        shift = {"type": "translation", "translation": [0, 0, 8, 0.25 * (step - 1), 0.1 * (step - 1)]}
        datasets.append({"path": name, "coordinateTransformations": [scale, shift]})
    axes = [{"name": "frame", "type": "time"}, {"name": "dye", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    image = {"multiscales": [{"axes": axes, "datasets": datasets}]}
    group.attrs.update({"ome": image} if version == 3 else image)
    cache.check(data[1, 2], tmp_path / "v", "--time", 1, "--channel", 2)
    cache.check(data[0, 1, :, ::3, ::3], tmp_path / "v", "--channel", 1, "--level", 1)
    info = cache.info(tmp_path / "v")
    assert (info["spacing"], info["spacing_unit"], info["transform"][0][3]) == ([2, 0.5, 0.5], "nanometer", 8)
    assert info["levels"][1]["scale"] == [1, 3, 3]
    assert info["levels"][1]["offset"] == pytest.approx([0, 0, -0.6])


def test_a_groups_one_volume_needs_no_name(cache, tmp_path):
    data = noise((2, 4, 5, 6))
    group = zarr.create_group(tmp_path / "v")
    group.create_array("x", data=np.arange(6))
    group.create_array("a/b", data=data, dimension_names=["time", "depth", "y", "x"])
    cache.check(data[1], tmp_path / "v/zarr.json", "--time", 1)
    group.create_array("c", data=data)
    assert all(word in cache.refusal(tmp_path / "v") for word in ("--array", "a/b"))
    assert "--axes" in cache.refusal(tmp_path / "v", "--array", "c")
    assert "leads out" in cache.refusal(tmp_path / "v", "--array", "../v/c")


@pytest.mark.parametrize("shards", [None, (40, 40, 40)])
@pytest.mark.parametrize("kept", [0, 100])
def test_a_cut_file_is_an_error_and_never_fill(cache, tmp_path, shards, kept):
    data = noise((40, 40, 120))
    zarr.create_array(tmp_path / "v", data=data, chunks=(20, 40, 40), shards=shards)
    chunk = tmp_path / "v/c/0/0/2"
    chunk.write_bytes(chunk.read_bytes()[:kept])
    assert "c/0/0/2" in cache.refusal(tmp_path / "v")
    cache.check(data[..., :64], tmp_path / "v", "--region", ":,:,0:64")


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"codecs": [{"name": "bytes"}, {"name": "zfpy"}]}, "zfpy"),
        ({"data_type": "complex64"}, "complex64"),
        ({"chunk_grid": {"name": "rectilinear"}}, "rectilinear"),
        ({"storage_transformers": [{"name": "manifest"}]}, "manifest"),
        ({"shape": [4, -1, 6]}, "-1"),
        ({"fill_value": []}, "damaged"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(cache, tmp_path, change, word):
    zarr.create_array(tmp_path / "v", data=noise((4, 5, 6)))
    metadata = tmp_path / "v/zarr.json"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | change))
    assert word in cache.refusal(tmp_path / "v")


def test_a_small_box_of_a_sharded_100_gib_reads_only_its_chunk(tmp_path):
    array = zarr.create_array(
        tmp_path / "v",
        shape=(3200, 4096, 4096),
        chunks=(32, 32, 32),
        shards=(256, 256, 256),
        dtype="u2",
        compressors=None,
    )
    data = noise((256, 256, 256))
    array[1024:1280, :256, :256] = data
    with daemon(tmp_path) as cache:
        cache.check(data[64:96, 64:96, 64:96], tmp_path / "v", "--region", "1088:1120,64:96,64:96")
        assert 2 * 32**3 < cache.bytes_read() < 2 * 2 * 32**3


@pytest.mark.parametrize("name", ["c/1", "c/1/0/0"])
def test_a_link_that_leads_nowhere_is_not_an_unwritten_chunk(cache, tmp_path, name):
    zarr.create_array(tmp_path / "v", data=noise((200, 8, 8)), chunks=(100, 8, 8))
    (tmp_path / "v" / name).rename(tmp_path / "moved")
    (tmp_path / "v" / name).symlink_to(tmp_path / "unmounted")
    assert "c/1/0/0" in cache.refusal(tmp_path / "v", "--region", "190:,:,:")


def test_derived_levels_leave_out_the_missing_value(cache, tmp_path):
    data = np.full((2, 2, 64), -999, "i2")
    data[0, 0, :3] = 10, 15, 7
    zarr.create_array(tmp_path / "v", data=data, attributes={"_FillValue": -999})
    assert cache.read(tmp_path / "v", "--level", 1)[0, 0, :3].tolist() == [13, 7, -999]


@pytest.mark.parametrize(
    ("dtype", "fill", "fits"),
    [("|u1", 255.0, True), ("|i1", -128, True), ("<u8", 2**64 - 1, True), ("<i8", -(2**63), True)]
    + [
        ("|u1", 256, False),
        ("|u1", -1, False),
        ("|i1", 128, False),
        ("<u2", 1.5, False),
        ("<u8", 1e30, False),
    ],
)
def test_a_fill_value_must_fit_its_type(cache, tmp_path, dtype, fill, fits):
    metadata = {"zarr_format": 2, "shape": [2] * 3, "chunks": [2] * 3, "dtype": dtype, "fill_value": fill}
    (tmp_path / ".zarray").write_text(json.dumps({**metadata, "order": "C", "compressor": None}))
    if fits:
        cache.check(np.full([2] * 3, fill, dtype), tmp_path)
    else:
        assert "fill_value" in cache.refusal(tmp_path)


@pytest.mark.filterwarnings("ignore:Numcodecs")
@pytest.mark.parametrize(
    ("version", "dtype", "differences"),
    [
        (2, "<u2", None),
        (2, ">i4", "<i1"),
        (2, "<i8", ">i2"),
        (2, "<f4", None),
        (3, "<u1", None),
        (3, "<i4", "<i2"),
    ],
)
def test_numcodecs_delta_and_shuffle(cache, tmp_path, version, dtype, differences):
    data = noise((9, 10, 11), dtype)
    if version == 2:
        steps = {"filters": [numcodecs.Delta(dtype, differences), numcodecs.Shuffle(2)]}
    else:
        delta = codecs.numcodecs.Delta(dtype=dtype, **({"astype": differences} if differences else {}))
        steps = {"filters": [delta], "compressors": [codecs.numcodecs.Shuffle(), codecs.ZstdCodec()]}
    zarr.create_array(tmp_path / "v", data=data, chunks=(4, 10, 6), zarr_format=version, **steps)
    cache.check(data, tmp_path / "v")


def test_nested_chunks_are_found_unless_the_metadata_says_otherwise(cache, tmp_path):
    data = noise((4, 8, 8))
    data[:2] = 0
    keys = {"name": "v2", "separator": "/"}
    zarr.create_array(tmp_path, data=data, chunks=(2, 8, 8), zarr_format=2, chunk_key_encoding=keys)
    metadata = (tmp_path / ".zarray").read_text()
    (tmp_path / ".zarray").write_text(metadata.replace("dimension_separator", "unknown"))
    cache.check(data, tmp_path)
    (tmp_path / ".zarray").write_text(metadata.replace('"/"', '"."'))
    assert "1/0/0" in cache.refusal(tmp_path)


def in_base64(number):
    return base64.b64encode(struct.pack("<d", number)).decode()


@pytest.mark.parametrize(
    ("version", "attributes", "missing"),
    [
        (2, {"_ARRAY_DIMENSIONS": ["z", "y", "x"]}, -9999.9),
        (2, {}, None),
        (3, {"_FillValue": in_base64(1e20)}, 1e20),
        (3, {"_FillValue": in_base64(np.nan), "missing_value": [-9999.9]}, -9999.9),
    ],
)
def test_xarrays_marker_is_left_out_of_coarser_levels(cache, tmp_path, version, attributes, missing):
    data = np.full((2, 2, 64), missing or 1, "f4")
    data[0, 0, 0] = 9
    zarr.create_array(tmp_path, data=data, zarr_format=version, fill_value=-9999.9, attributes=attributes)
    assert cache.read(tmp_path, "--level", 1)[0, 0, 0] == (9 if missing else 2)
    assert cache.info(tmp_path)["missing_value"] == (missing and float(np.float32(missing)))


@pytest.mark.parametrize(
    ("stored", "word", "meant"), [("i1", "true", "u1"), ("u2", "false", "i2"), ("i2", True, "u2")]
)
def test_unsigned_says_how_the_bits_are_meant(cache, tmp_path, stored, word, meant):
    data = (-noise((2, 4, 4), "i8")).astype(stored)
    zarr.create_array(tmp_path, data=data, attributes={"_Unsigned": word, "_FillValue": int(data[0, 0, 0])})
    cache.check(data.view(meant), tmp_path)
    assert cache.info(tmp_path)["missing_value"] == data.view(meant)[0, 0, 0]


def pyramid(folder, steps_of, version="0.5", **image):
    group = zarr.create_group(folder)
    datasets = []
    for step in (1, 2):
        group.create_array(str(step), data=noise((2, 8, 8, 8))[:, ::step, ::step, ::step].copy())
        scale = {"type": "scale", "scale": [1, 4 * step, 3 * step, 2 * step]}
        datasets.append({"path": str(step), "coordinateTransformations": steps_of(scale)})
    group.attrs["ome"] = {"version": version, "multiscales": [{"datasets": datasets, **image}]}
    return folder


AXES = [{"name": "dye", "type": "channel"}] + [{"name": name, "unit": "nanometer"} for name in "zyx"]
SHIFT = {"type": "translation", "translation": [0, 30, 20, 10]}


@pytest.mark.parametrize("output", ["stage", {"name": "stage"}])
def test_ome_zarr_0_6_has_the_axes_of_the_system_that_its_levels_are_in(cache, tmp_path, output):
    systems = [{"name": "atlas", "axes": AXES[::-1]}, {"name": "stage", "axes": AXES}]
    pyramid(
        tmp_path,
        lambda scale: [{"type": "sequence", "output": output, "transformations": [scale, SHIFT]}],
        "0.6rc0",
        coordinateSystems=systems,
        coordinateTransformations=[{"type": "affine", "input": "stage", "output": "atlas"}],
    )
    info = cache.info(tmp_path)
    assert (info["channels"], info["spacing_unit"]) == (2, "nanometer")
    assert info["transform"] == [[4, 0, 0, 30], [0, 3, 0, 20], [0, 0, 2, 10]]


@pytest.mark.parametrize(("steps", "offset"), [([], 0), ([SHIFT], -0.5)])
def test_equal_translations_line_up_the_first_centres(cache, tmp_path, steps, offset):
    pyramid(tmp_path, lambda scale: [scale, *steps], axes=AXES)
    assert cache.info(tmp_path)["levels"][1]["offset"] == [offset] * 3


@pytest.mark.parametrize(
    ("version", "axes", "word"), [("0.10", AXES, "0.10"), ("1.0", AXES, "1.0"), ("0.5", AXES[1:], "3 axes")]
)
def test_an_ome_zarr_whose_axes_cannot_be_known_is_refused(cache, tmp_path, version, axes, word):
    assert word in cache.refusal(pyramid(tmp_path, lambda scale: [scale], version, axes=axes))


BLOSC = {"cname": "zstd", "clevel": 3, "shuffle": "shuffle"}
IN_SECTIONS = {
    "cubes": {"chunks": (128, 128, 128), "compressors": codecs.BloscCodec(**BLOSC)},
    "planes": {
        "chunks": (1, 2048, 1024),
        "shape": (3, 2100, 700),
        "compressors": codecs.BloscCodec(cname="lz4"),
    },
    "shards": {
        "chunks": (128, 128, 128),
        "shards": (128, 256, 128),
        "compressors": codecs.BloscCodec(**BLOSC),
    },
    "plain": {"chunks": (100, 150, 150), "compressors": None, "serializer": codecs.BytesCodec(endian="big")},
    "stored": {"chunks": (128, 128, 128), "compressors": codecs.BloscCodec(clevel=0)},
    "version 2": {
        "chunks": (128, 128, 128),
        "zarr_format": 2,
        "compressors": numcodecs.Blosc("lz4", shuffle=2),
    },
    "odd blocks": {
        "chunks": (3, 2053, 2053),
        "shape": (4, 2060, 300),
        "compressors": codecs.BloscCodec(**BLOSC),
    },
}


@pytest.mark.parametrize("kind", IN_SECTIONS)
def test_large_chunks_that_are_decoded_in_sections_read_the_same(cache, tmp_path, kind):
    options = {"shape": (150, 260, 140), **IN_SECTIONS[kind]}
    array = zarr.create_array(tmp_path / "v", dtype="u2", fill_value=7, **options)
    array[:, :-10] = noise(array.shape)[:, :-10] % 999
    cache.check(array[...], tmp_path / "v")
    assert cache.info(tmp_path / "v")["levels"][0]["chunk"] == list(options["chunks"])
    cache.output("brick", tmp_path / "v", "--at", "0,7,1", "-o", tmp_path / "brick.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "brick.npy")[1:4], array[:3, 223:257, 31:65])


def test_a_plane_of_a_large_blosc_chunk_costs_one_section_of_its_own_channel(tmp_path):
    shape = (2, 256, 128, 128)
    array = zarr.create_array(
        tmp_path / "v", shape=shape, chunks=shape, dtype="u2", compressors=codecs.BloscCodec(**BLOSC)
    )
    array[...] = data = noise(shape) % 999
    chunk = tmp_path / "v/c/0/0/0/0"
    words = tmp_path / "v", "--axes", "czyx", "--channel", "1"
    with daemon(tmp_path) as cache:
        cache.check(data[1, 100:101], *words, "--region", "100:101,:,:")
        assert cache.bytes_read() < chunk.stat().st_size / 12
        sound = chunk.read_bytes()
        (last,) = struct.unpack_from(
            "<I", sound, 16 + 4 * (data.nbytes // struct.unpack_from("<I", sound, 8)[0] - 1)
        )
        chunk.write_bytes(sound[:last] + bytes(8) + sound[last + 8 :])
        cache.check(data[1, :224], *words, "--region", "0:224,:,:")
        assert "Blosc" in cache.refusal(*words, "--region", "255:256,:,:")
        chunk.write_bytes(sound[:-1])
        assert "Blosc" in cache.refusal(*words, "--region", "0:1,:,:")


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("BZ2", {}),
        ("LZMA", {}),
        ("Fletcher32", {}),
        ("Adler32", {}),
        ("Adler32", {"location": "end"}),
        ("CRC32", {}),
        ("CRC32C", {"location": "start"}),
    ],
)
def test_more_of_numcodecs(cache, tmp_path, version, name, settings):
    data = noise((9, 10, 11))
    codec = getattr(numcodecs if version == 2 else codecs.numcodecs, name)(**settings)
    zarr.create_array(tmp_path, data=data, chunks=(9, 10, 6), zarr_format=version, compressors=[codec])
    cache.check(data, tmp_path)
    chunk = tmp_path / ("0.0.1" if version == 2 else "c/0/0/1")
    damaged = bytearray(chunk.read_bytes())
    damaged[100] ^= 4
    chunk.write_bytes(damaged)
    assert "cannot read the chunk" in cache.refusal(tmp_path)


@pytest.mark.parametrize(("letter", "order"), [("F", (2, 1, 0)), ("C", (0, 1, 2))])
def test_the_transpose_of_early_version_3(cache, tmp_path, letter, order):
    data = noise((9, 10, 11))
    zarr.create_array(tmp_path, data=data, chunks=(4, 5, 6), filters=[codecs.TransposeCodec(order=order)])
    metadata = json.loads((tmp_path / "zarr.json").read_text())
    metadata["codecs"][0]["configuration"]["order"] = letter
    (tmp_path / "zarr.json").write_text(json.dumps(metadata))
    cache.check(data, tmp_path)


def test_a_delta_after_a_transpose(cache, tmp_path):
    data = noise((9, 10, 11), "i4")
    for name, order in (("v", (1, 0, 2)), ("reversed", (2, 1, 0))):
        filters = [codecs.TransposeCodec(order=order), codecs.numcodecs.Delta(dtype="int32")]
        zarr.create_array(tmp_path / name, data=data, chunks=(4, 4, 4), filters=filters)
    cache.check(data, tmp_path / "v")
    assert "reversed axes" in cache.refusal(tmp_path / "reversed")


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("options", [{"zarr_format": 2}, {"compressors": None}, {"shards": (8, 10, 12)}])
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_zip_store_has_the_last_of_each_name(cache, tmp_path, compression, options):
    data = noise((16, 10, 11))
    data[8:] = 0
    with zarr.storage.ZipStore(tmp_path / "v.zip", mode="w", compression=compression) as store:
        array = zarr.create_array(
            store, name="a/b", shape=data.shape, dtype="u2", chunks=(4, 5, 6), **options
        )
        array[:8] = 9
        array[:8] = data[:8]
    cache.check(data, tmp_path / "v.zip")


def test_a_zipped_folder_and_damage_to_it(cache, tmp_path):
    data = noise((9, 10, 11))
    zarr.create_array(tmp_path / "v.zarr", data=data, chunks=(9, 10, 6), compressors=None)
    with zipfile.ZipFile(tmp_path / "v.zip", "w") as archive:
        archive.writestr("__MACOSX/v.zarr/._zarr.json", "x")
        for path in (tmp_path / "v.zarr").rglob("*"):
            archive.write(path, path.relative_to(tmp_path))
    cache.check(data, tmp_path / "v.zip")
    whole = (tmp_path / "v.zip").read_bytes()
    (tmp_path / "v.zip").write_bytes(whole.replace(data[4, 4, :6].tobytes(), bytes(12)))
    assert "CRC" in cache.refusal(tmp_path / "v.zip")
    (tmp_path / "v.zip").write_bytes(whole[:-100])
    assert "truncated" in cache.refusal(tmp_path / "v.zip")


@pytest.mark.parametrize("version", [2, 3])
def test_a_plate_lists_its_images(cache, tmp_path, version):
    def mark(path, **ome):
        zarr.open_group(tmp_path / path, zarr_format=version).attrs.update(
            ome if version == 2 else {"ome": ome}
        )

    data = noise((4, 5, 6))
    mark("v", plate={"wells": [{"path": "A/1"}, {"path": "B/3"}]})
    for number, well in enumerate(("v/A/1", "v/B/3")):
        mark(well, well={"images": [{"path": "0"}]})
        mark(f"{well}/0", multiscales=[{"datasets": [{"path": "s"}]}])
        zarr.create_array(tmp_path / well / "0/s", data=data + number, zarr_format=version)
    with serving(tmp_path) as server:
        for name in (tmp_path / "v", server.url):
            assert "\n  A/1/0\n  B/3/0" in cache.refusal(name)
            cache.check(data + 1, name, "--array", "B/3/0")
    cache.check(data, tmp_path / "v/A/1")
