import json
import lzma
import struct

import imagecodecs
import numpy as np
import pytest
import tensorstore
import xxhash
from conftest import noise
from web_server import serving

DATA = noise((21, 40, 70))


def write(path, data, block=(8, 16, 32), compression=None, **attributes):
    metadata = {"blockSize": block[::-1], "compression": compression or {"type": "gzip"}, **attributes}
    spec = {"driver": "n5", "kvstore": f"file://{path}", "metadata": metadata}
    tensorstore.open(spec, create=True, dtype=data.dtype.name, shape=data.shape[::-1]).result()[...] = data.T
    return path


def annotate(path, **attributes):
    path.mkdir(parents=True, exist_ok=True)
    (path / "attributes.json").write_text(json.dumps(attributes))


def rewrite_blocks(path, compression, encode):
    """As the Java library does: with the blocks at the end of an axis cut short."""
    attributes = json.loads((path / "attributes.json").read_text())
    annotate(path, **attributes | {"compression": compression})
    for z, y, x in np.ndindex(3, 3, 3):
        block = DATA[8 * z : 8 * z + 8, 16 * y : 16 * y + 16, 32 * x : 32 * x + 32]
        header = struct.pack(">2H3I", 0, 3, *block.shape[::-1])
        (path / f"{x}/{y}/{z}").write_bytes(header + encode(block.astype(">u2").tobytes()))


def java_lz4(data):
    stream = b""
    for number, part in enumerate([data[:300], data[300:], b""]):
        stored = imagecodecs.lz4_encode(part) if number == 1 else part
        checksum = xxhash.xxh32_intdigest(part, 0x9747B28C) & 0xFFFFFFF if part else 0
        stream += b"LZ4Block" + struct.pack(
            "<B3I", 0x26 if number == 1 else 0x16, len(stored), len(part), checksum
        )
        stream += stored
    return stream


@pytest.mark.parametrize(
    "compression",
    [
        {"type": "raw"},
        {"type": "gzip", "useZlib": True},
        {"type": "bzip2"},
        {"type": "xz"},
        {"type": "zstd"},
        {"type": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1},
    ],
    ids=lambda compression: compression["type"],
)
@pytest.mark.parametrize("dtype", ["u1", "i2", "f8"])
def test_a_dataset(cache, tmp_path, compression, dtype):
    data = DATA.astype(dtype)
    data[8:16, :, :32] = 0
    cache.check(data, write(tmp_path / "v", data, compression=compression))
    assert not (tmp_path / "v/0/0/1").exists()


@pytest.mark.parametrize(("name", "encode"), [("raw", bytes), ("xz", lzma.compress), ("lz4", java_lz4)])
def test_blocks_that_are_cut_short_at_the_end_and_damaged_ones(cache, tmp_path, name, encode):
    path = write(tmp_path / "v", DATA)
    rewrite_blocks(path, {"type": name}, encode)
    cache.check(DATA, path)
    block = (path / "1/1/1").read_bytes()
    flipped = block[:100] + bytes([block[100] ^ 1]) + block[101:]
    for damaged in [block[:-30], b"", (path / "2/2/2").read_bytes()] + [flipped] * (name != "raw"):
        (path / "1/1/1").write_bytes(damaged)
        assert "1/1/1" in cache.refusal(path)
    cache.check(DATA[:8], path, "--region", ":8,:,:")


def test_datasets_are_found_below_groups_that_have_no_attributes(cache, tmp_path):
    write(tmp_path / "v.n5/volumes/raw", DATA, axes=["x", "y", "z"], resolution=[4, 4, 40], units=["nm"] * 3)
    cache.check(DATA, tmp_path / "v.n5")
    info = cache.info(tmp_path / "v.n5/volumes/raw/attributes.json")
    assert (info["spacing"], info["spacing_unit"]) == ([40, 4, 4], "nanometer")
    data = noise((2, 3, 4, 5, 6))
    write(tmp_path / "v.n5/other", data, (1, 2, 2, 4, 4), axes=list("xyczt"))
    cache.check(DATA, tmp_path / "v.n5/volumes")
    assert "volumes/raw" in cache.refusal(tmp_path / "v.n5")
    cache.check(data[1, :, 3], tmp_path / "v.n5", "--array", "/other/", "--time", 1, "--channel", 3)


def write_pyramid(path, data, second=None, **first):
    write(path / "s0", data, **first)
    write(path / "s1", data[:, ::2, ::2], **second or {})


@pytest.mark.parametrize("on_levels", [False, True])
@pytest.mark.parametrize("remote", [False, True])
def test_the_channels_of_n5_viewer(cache, tmp_path, on_levels, remote):
    pixel = {"pixelResolution": {"unit": "um", "dimensions": [0.1, 0.1, 0.5]}}
    annotate(tmp_path / "v", **{"n5": "2.0.0"} if on_levels else {"scales": [[1, 1, 1], [2, 2, 1]], **pixel})
    for channel in range(3):
        second = {"downsamplingFactors": [2, 2, 1], **pixel} if on_levels else None
        write_pyramid(tmp_path / f"v/c{channel}", DATA + channel, second, **pixel if on_levels else {})
    with serving(tmp_path) as server:
        name = server.url if remote else tmp_path / "v"
        cache.check(DATA[:, ::2, ::2] + 2, name, "--channel", 2, "--level", 1)
        info = cache.info(name)
        assert (info["channels"], info["spacing"], info["levels"][1]["scale"]) == (
            3,
            [0.5, 0.1, 0.1],
            [1, 2, 2],
        )
        assert cache.info(name, "--array", "c1/s1")["spacing"] == [0.5, 0.2, 0.2]


def test_cosem_places_each_level(cache, tmp_path):
    def placed(scale, translate):
        return {
            "transform": {"axes": list("zyx"), "units": ["nm"] * 3, "scale": scale, "translate": translate}
        }

    write_pyramid(tmp_path, DATA, placed([5, 8, 8], [100, 2, 6]), **placed([5, 4, 4], [100, 0, 0]))
    info = cache.info(tmp_path)
    assert (info["transform"][0], info["levels"][1]["offset"]) == ([5, 0, 0, 100], [0, 0, 1])


@pytest.mark.parametrize(("setup", "time"), [("setup{}", "timepoint{}"), ("setup{:02}", "timepoint{:05}")])
def test_bigdataviewer(cache, tmp_path, setup, time):
    for s, t in np.ndindex(2, 3):
        annotate(
            tmp_path / "v.n5" / setup.format(s), downsamplingFactors=[[1, 1, 1], [2, 2, 1]], dataType="uint16"
        )
        if (s, t) != (0, 1):
            write_pyramid(tmp_path / "v.n5" / setup.format(s) / time.format(t), DATA + 10 * s + t)
    (tmp_path / "v.xml").write_text(
        '<SpimData><BasePath>.</BasePath><SequenceDescription><ImageLoader format="bdv.n5"><n5>v.n5</n5>'
        "</ImageLoader><ViewSetups><ViewSetup><id>1</id><voxelSize><unit>um</unit><size>0.5 0.5 3</size>"
        "</voxelSize></ViewSetup></ViewSetups></SequenceDescription></SpimData>"
    )
    for name in ("v.xml", "v.n5"):
        cache.check(DATA + 12, tmp_path / name, "--channel", 1, "--time", 2)
        cache.check(DATA + 2, tmp_path / name, "--time", 2)
        info = cache.info(tmp_path / name, "--channel", 1)
        assert (info["spacing"], info["time_points"], info["levels"][1]["scale"]) == (
            [3, 0.5, 0.5],
            3,
            [1, 2, 2],
        )
        assert "no timepoint1" in cache.refusal(tmp_path / name, "--time", 1)


def test_a_changed_block_is_seen_in_a_folder_and_at_a_url(cache, tmp_path):
    path = write(tmp_path / "v", DATA)
    with serving(tmp_path) as server:
        server.absent = 403
        for expected in (DATA, DATA + 1):
            cache.check(expected, path)
            cache.check(expected, server.url)
            spec = {"driver": "n5", "kvstore": f"file://{path}"}
            tensorstore.open(spec).result()[...] = DATA.T + 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"compression": {"type": "jpeg"}}, "'jpeg' is not supported"),
        ({"isLabelMultiset": True}, "paintera-convert"),
        ({"blockSize": [4, 4]}, "number of axes"),
        ({"dataType": 3}, "N5 metadata is damaged"),
    ],
)
def test_refusals(cache, tmp_path, change, words):
    path = write(tmp_path / "v", DATA)
    annotate(path, **json.loads((path / "attributes.json").read_text()) | change)
    assert words in cache.refusal(path)


def test_a_level_without_factors_is_placed_by_its_rounded_shape(cache, tmp_path):
    write(tmp_path / "s0", DATA)
    write(tmp_path / "s1", DATA[1::2, ::2, ::3])
    assert cache.info(tmp_path)["levels"][1]["scale"] == [2, 2, 70 / 24]
