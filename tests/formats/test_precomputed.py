import bz2
import gzip
import json
import lzma
import shutil

import imagecodecs
import numpy as np
import pytest
import tensorstore
from conftest import noise
from web_server import serving

SHAPE = (21, 40, 70)
LABELS = {"encoding": "compressed_segmentation", "compressed_segmentation_block_size": [8, 4, 3]}


def sharding(hashed, bits, encoding):
    return {
        "sharding": {
            "@type": "neuroglancer_uint64_sharded_v1",
            "hash": "murmurhash3_x86_128" if hashed else "identity",
            **dict(zip(("preshift_bits", "minishard_bits", "shard_bits"), bits, strict=True)),
            "minishard_index_encoding": encoding,
            "data_encoding": encoding,
        }
    }


def write(path, data, kind="image", **scale):
    """Returns what TensorStore reads back, as c, z, y and x."""
    spec = {
        "driver": "neuroglancer_precomputed",
        "kvstore": f"file://{path}",
        "multiscale_metadata": {"type": kind, "data_type": data.dtype.name, "num_channels": len(data)},
        "scale_metadata": {
            "size": data.shape[:0:-1],
            "chunk_size": [32, 16, 8],
            "resolution": [4, 4, 40],
            "encoding": "raw",
            **scale,
        },
    }
    array = tensorstore.open(spec, create=True).result()
    array[...] = data.T
    return array.read().result().T


def edit_info(path, change):
    info = json.loads((path / "info").read_text())
    change(info)
    (path / "info").write_text(json.dumps(info))


@pytest.mark.parametrize(
    ("dtype", "channels", "scale"),
    [
        ("f4", 2, {}),
        ("u1", 1, {"encoding": "jpeg", "jpeg_quality": 100}),
        ("u1", 3, {"encoding": "jpeg"}),
        ("u2", 2, {"encoding": "png"}),
        ("u4", 1, LABELS),
        ("u8", 2, LABELS),
    ],
)
@pytest.mark.parametrize(
    "shards",
    [
        {},
        sharding(False, (1, 2, 1), "raw"),
        sharding(True, (0, 1, 5), "gzip"),
        sharding(True, (2, 0, 0), "raw"),
    ],
)
def test_encodings_and_shards(cache, tmp_path, dtype, channels, scale, shards):
    data = noise((channels, *SHAPE), dtype)
    data[:, :6] //= 40
    data[:, 8:16, :, :32] = 0
    data[:, 17] *= np.array(2**40 + 1).astype(dtype)
    expected = write(tmp_path / "v", data, voxel_offset=[100, -30, 7], **scale, **shards)
    cache.check(expected[-1], tmp_path / "v", "--channel", channels - 1)
    with serving(tmp_path) as server:
        cache.check(expected[0], server.url)


def test_scales_are_levels_unless_they_were_never_written(cache, tmp_path):
    data = noise((1, *SHAPE))
    write(tmp_path, data, voxel_offset=[101, 0, 7])
    write(tmp_path, data[..., ::2, ::2], resolution=[8, 8, 40], voxel_offset=[50, 0, 7])
    info = cache.info(tmp_path / "info")
    assert info["transform"] == [[40, 0, 0, 300], [0, 4, 0, 2], [0, 0, 4, 406]]
    assert (info["levels"][1]["scale"], info["levels"][1]["offset"]) == ([1, 2, 2], [0, 0, -1])
    cache.check(data[0, :, ::2, ::2], tmp_path, "--level", 1)
    shutil.move(tmp_path / "8_8_40", tmp_path / "away")
    assert cache.info(tmp_path)["levels"][1]["derived"]
    (tmp_path / "8_8_40").mkdir()
    assert cache.info(tmp_path)["levels"][1]["derived"]
    (tmp_path / "8_8_40").rmdir()
    shutil.move(tmp_path / "away", tmp_path / "8_8_40")
    shutil.rmtree(tmp_path / "4_4_40")
    assert "4_4_40 is missing" in cache.refusal(tmp_path)
    cache.check(data[0, :, ::2, ::2], tmp_path, "--array", "8_8_40")


def test_a_segmentations_derived_levels_keep_its_labels(cache, tmp_path):
    data = np.where(noise((1, 70, 70, 70)) > 60, 1000, 7).astype("u4")
    write(tmp_path, data, "segmentation", resolution=[4, 4, 4], **LABELS)
    assert set(cache.read(tmp_path, "--level", 1).flat) == {7, 1000}


@pytest.mark.parametrize("scale", [{}, LABELS])
def test_chunks_that_cloudvolume_has_compressed(cache, tmp_path, scale):
    data = noise((1, *SHAPE), "u4")
    write(tmp_path / "v", data, **scale)
    packers = {
        ".gz": gzip.compress,
        ".zstd": imagecodecs.zstd_encode,
        ".xz": lzma.compress,
        ".bz2": bz2.compress,
    }
    for number, path in enumerate(sorted((tmp_path / "v/4_4_40").iterdir())):
        ending, pack = list(packers.items())[number % 4]
        packed = path.with_suffix(ending)
        packed.write_bytes(pack(path.read_bytes()))
        path.unlink()
    cache.check(data[0], tmp_path / "v")
    with serving(tmp_path) as server:
        cache.check(data[0], server.url)
    packed.rename(packed.with_suffix(".br"))
    assert "Brotli" in cache.refusal(tmp_path / "v")


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("u2", {}), ("u1", {"encoding": "jpeg"}), ("u1", {"encoding": "png"}), ("u8", LABELS)],
)
def test_a_short_chunk_or_another_is_an_error(cache, tmp_path, dtype, scale):
    expected = write(tmp_path, noise((1, *SHAPE), dtype), **scale)[0]
    chunk = tmp_path / "4_4_40/32-64_16-32_8-16"
    whole = chunk.read_bytes()
    for damaged in (whole[: len(whole) * 3 // 4], b"", (tmp_path / "4_4_40/64-70_32-40_16-21").read_bytes()):
        chunk.write_bytes(damaged)
        assert chunk.name in cache.refusal(tmp_path)
    cache.check(expected[:8], tmp_path, "--region", ":8,:,:")


def test_a_shard_that_is_cut_short_or_replaced(cache, tmp_path):
    data = noise((1, *SHAPE))
    for name, each in (("v", data), ("w", data // 50)):
        write(tmp_path / name, each, **sharding(False, (0, 2, 0), "gzip"))
    cache.check(data[0], tmp_path / "v")
    shard = tmp_path / "v/4_4_40/0.shard"
    shutil.copy(tmp_path / "w/4_4_40/0.shard", shard)
    cache.check(data[0] // 50, tmp_path / "v")
    shard.write_bytes(shard.read_bytes()[:-10])
    assert "0.shard" in cache.refusal(tmp_path / "v")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"encoding": "crackle"}, "'crackle' is not supported"),
        ({"encoding": "jpeg"}, "cannot hold"),
        ({"voxel_offset": [1, 0, 0]}, "where its info calls for"),
        ({"chunk_sizes": [[64, 64, 64]]}, "where its info calls for"),
        (sharding(False, (0, 0, 0), "raw"), "none of the shards"),
        ({"key": "../other"}, "leads out"),
        ({"size": [3, 4]}, "[3,4] as a size"),
    ],
)
def test_an_info_that_does_not_fit(cache, tmp_path, change, words):
    write(tmp_path, noise((1, *SHAPE)))
    edit_info(tmp_path, lambda info: info["scales"][0].update(change))
    assert words in cache.refusal(tmp_path)


def test_an_info_that_does_not_fit_more_files_than_are_listed(cache, tmp_path):
    write(tmp_path, noise((1, *SHAPE)))
    for z in range(3, 20_100):
        (tmp_path / f"4_4_40/0-32_0-16_{8 * z}-{8 * z + 8}").touch()
    edit_info(tmp_path, lambda info: info["scales"][0].update(size=[70, 40, 200_000], voxel_offset=[1, 0, 0]))
    assert "where its info calls for" in cache.refusal(tmp_path)


def test_chunks_in_nested_folders_and_under_two_names(cache, tmp_path):
    data = noise((1, *SHAPE))
    write(tmp_path / "v", data)
    chunks = sorted((tmp_path / "v/4_4_40").iterdir())
    chunks[1].with_suffix(".gz").write_bytes(gzip.compress(chunks[1].read_bytes()))
    assert "is there too" in cache.refusal(tmp_path / "v")
    chunks.pop(1).unlink()
    chunks[-1].with_suffix(".xz").write_bytes(lzma.compress(chunks[-1].read_bytes()))
    chunks.pop().unlink()
    with serving(tmp_path) as server:
        cache.check(data[0], server.url)
    for path in chunks:
        nested = path.parent / f"{path.name.replace('_', '/')}.gz"
        nested.parent.mkdir(parents=True, exist_ok=True)
        nested.write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    cache.check(data[0], tmp_path / "v")


@pytest.mark.parametrize("shards", [{}, sharding(True, (0, 1, 2), "raw")])
def test_scales_that_were_never_written_are_found_out_at_a_url(cache, tmp_path, shards):
    data = noise((1, *SHAPE))
    for step in (1, 2, 4):
        write(tmp_path / "v", data[..., ::step, ::step], resolution=[4 * step, 4 * step, 40], **shards)
    shutil.rmtree(tmp_path / "v/8_8_40")
    with serving(tmp_path) as server:
        cache.check(data[0, :, ::4, ::4], server.url, "--level", 1)
        shutil.rmtree(tmp_path / "v/4_4_40")
        assert "--array 16_16_40 starts from the next" in cache.refusal(server.url)
        cache.check(0 * data[0], server.url, "--array", "4_4_40")
    assert "Leave out a prefix" in cache.refusal(f"precomputed://{server.url}")
