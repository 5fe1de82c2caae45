"""The device's decoders against the CPU's, on files that the formats' own libraries write.

Without a GPU, the host back end runs the same source.
"""

import subprocess

import h5py
import hdf5plugin
import numpy as np
import pytest
import tensorstore
import tifffile
from conftest import daemon
from web_server import serving

SHAPE = (100, 101, 130)
TYPES = ["u1", "i1", "<u2", ">i2", ">u4", "<i4", "<u8", ">i8", "<f4", ">f4", "<f8"]


def sample(dtype, seed=0, shape=SHAPE):
    """Shot noise on a ramp, with a corner of zeros, and the values at which a range or a zero is easily wrong."""
    random = np.random.default_rng(seed)
    data = (random.poisson(9, shape) + np.arange(shape[-1]) // 3 - 20).astype(dtype)
    data[..., :40, :40, :70] = 0
    data[..., 60:, 60:, 60:] = 0
    if data.dtype.kind == "f":
        data[..., 98, 98, 100] = -0.0
        data[..., 98, 98, 129] = np.nan
        data[..., 50, 3, 3:6] = [np.inf, np.nan, 1e-42]
    else:
        data[..., 50, 3, 3:5] = [np.iinfo(dtype).max, np.iinfo(dtype).min]
    return data


class Ways:
    def __init__(self, device, cpu):
        self.device, self.cpu = device, cpu

    def compare(self, path, channel=0):
        """Returns the share that the device decoded, the tiles that it refused, and the failed bricks."""
        before = self.device.stats()["decoding"]
        sockets = [each.folder / "socket" for each in (self.device, self.cpu)]
        done = subprocess.run(
            ["compare_daemons", *sockets, path, str(channel)], capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        gpu, cpu, refused = (
            self.device.stats()["decoding"][key] - before[key]
            for key in ("gpu_bytes", "cpu_bytes", "refused_tiles")
        )
        zero, failed = map(int, done.stdout.split())
        assert zero > 0
        return gpu / (gpu + cpu), refused, failed

    def check(self, expected, path, channel=0, on_device=True):
        share, refused, failed = self.compare(path, channel)
        assert (share > 0.3, refused, failed) == (on_device, 0, 0)
        # The CPU's reading of the same tiles, once they are packed.
        self.cpu.output("evict", "--all")
        self.cpu.output("preload", path, "--to", "host", "--channel", channel)
        before = self.cpu.stats()["packed"]["unpacks"]
        self.cpu.check(expected.astype(expected.dtype.newbyteorder("=")), path, "--channel", channel)
        assert self.cpu.stats()["packed"]["unpacks"] > before


@pytest.fixture(scope="module")
def ways(tmp_path_factory):
    with (
        daemon(
            tmp_path_factory.mktemp("device"), "--readers", "1", "--decode-memory", "192M", gpu_memory="320M"
        ) as device,
        daemon(
            tmp_path_factory.mktemp("cpu"),
            "--decode-memory",
            "0",
            device="host",
            host_memory="17M",
            gpu_memory="128M",
        ) as cpu,
    ):
        yield Ways(device, cpu)


def write_hdf5(path, data, chunks=(16, 24, 30), **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("v", data=data, chunks=chunks, **options)
    return path


def write_store(path, data, driver, **spec):
    spec = {"driver": driver, "kvstore": f"file://{path}", **spec}
    tensorstore.open(spec, create=True).result()[...] = data.astype(data.dtype.newbyteorder("="))
    return path


HDF5_FILTERS = {
    "gzip": {"compression": "gzip"},
    "shuffle gzip fletcher": {
        "compression": "gzip",
        "compression_opts": 1,
        "shuffle": True,
        "fletcher32": True,
    },
    "shuffle lz4": {**hdf5plugin.LZ4(), "shuffle": True},
    "lz4 in blocks": hdf5plugin.LZ4(nbytes=1001),
    "shuffle zstd": {**hdf5plugin.Zstd(12), "shuffle": True},
    "bitshuffle lz4": hdf5plugin.Bitshuffle(),
    "bitshuffle zstd": hdf5plugin.Bitshuffle(nelems=1000, cname="zstd"),
    **{
        f"blosc {name} {shuffle}": hdf5plugin.Blosc(name, shuffle=shuffle)
        for name in ("lz4", "lz4hc", "zlib", "zstd")
        for shuffle in (0, 1, 2)
    },
}


@pytest.mark.parametrize("name", HDF5_FILTERS)
def test_every_chain_with_every_width(ways, tmp_path, name):
    first = list(HDF5_FILTERS).index(name)
    for width, chunks in [
        (1, (16, 24, 30)),
        (2, (32, 16, 16)),
        (4, (1, 101, 70) if "blosc" not in name else (2, 50, 66)),
        (8, (8, 19, 23)),
    ]:
        of_width = [each for each in TYPES if np.dtype(each).itemsize == width]
        data = sample(of_width[first % len(of_width)], first)
        ways.check(data, write_hdf5(tmp_path / f"{width}.h5", data, chunks, **HDF5_FILTERS[name]))


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type(ways, tmp_path, dtype):
    data = sample(dtype)
    ways.check(data, write_hdf5(tmp_path / "v.h5", data, (8, 16, 30), compression="gzip", shuffle=True))


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "lzf"},
        hdf5plugin.Blosc("blosclz"),
        {**hdf5plugin.Blosc("lz4"), "shuffle": True},
        {},
        {"chunks": None},
    ],
)
def test_what_only_the_cpu_decodes(ways, tmp_path, options):
    data = sample("u8")
    ways.check(
        data, write_hdf5(tmp_path / "v.h5", data, **{"chunks": (8, 16, 30), **options}), on_device=False
    )


def blosc(name, shuffle, block):
    return {"id": "blosc", "cname": name, "clevel": 3, "shuffle": shuffle, "blocksize": block}


@pytest.mark.parametrize(
    ("chunks", "order", "compressor"),
    [
        ([20, 20, 20], "F", {"id": "zlib", "level": 6}),
        ([9, 30, 31], "C", {"id": "zstd", "level": 19}),
        ([15, 21, 23], "C", blosc("zstd", 2, 4096)),
        ([15, 21, 23], "F", blosc("zstd", 1, 3000)),
        ([32, 64, 128], "C", blosc("zstd", 1, 16384)),
    ],
)
def test_zarr_2(ways, tmp_path, chunks, order, compressor):
    data = sample(">u4")
    metadata = {
        "shape": SHAPE,
        "dtype": ">u4",
        "chunks": chunks,
        "order": order,
        "compressor": compressor,
        "fill_value": 0,
    }
    ways.check(data, write_store(tmp_path / "v", data, "zarr", metadata=metadata))


@pytest.mark.parametrize(
    "codecs",
    [
        [{"name": "gzip"}, {"name": "crc32c"}],
        [{"name": "zstd", "configuration": {"level": 3, "checksum": True}}],
    ],
)
def test_shards_with_channels_in_their_chunks_and_at_a_url(ways, tmp_path, codecs):
    data = sample("i2", shape=(2, *SHAPE))
    transposed = {"name": "transpose", "configuration": {"order": [1, 3, 2, 0]}}
    inner = {
        "chunk_shape": [2, 16, 16, 32],
        "codecs": [transposed, {"name": "bytes", "configuration": {"endian": "little"}}, *codecs],
    }
    metadata = {
        "shape": data.shape,
        "data_type": "int16",
        "dimension_names": list("czyx"),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [2, 64, 64, 64]}},
        "codecs": [{"name": "sharding_indexed", "configuration": inner}],
    }
    ways.check(data[1], write_store(tmp_path / "v", data, "zarr3", metadata=metadata), channel=1)
    with serving(tmp_path) as server:
        ways.check(data[0], server.url)


def test_chunks_with_too_many_channels_for_the_device_are_read_once(tmp_path):
    path = write_hdf5(
        tmp_path / "v.h5", sample("u2", shape=(5, 192, 192, 192)), (5, 32, 32, 32), compression=1
    )
    with daemon(tmp_path, "--readers", "1", "--decode-memory", "192M", gpu_memory="320M") as cache:
        cache.output("preload", path, "--axes", "czyx", "--to", "gpu")
        assert cache.stats()["packed"]["packs"] > 0
        assert cache.bytes_read() < 1.2 * path.stat().st_size


def test_a_chunk_of_endless_empty_blocks_is_left_to_the_cpu(ways, tmp_path):
    data = sample("u2")
    path = write_hdf5(tmp_path / "v.h5", data, (32, 32, 32), compression="gzip")
    with h5py.File(path, "r+") as file:
        stored = file["v"].id.read_direct_chunk((32, 32, 0))[1]
        file["v"].id.write_direct_chunk((32, 32, 0), stored[:2] + b"\0\0\0\xff\xff" * 2000 + stored[2:])
    _, refused, failed = ways.compare(path)
    assert (refused > 0, failed) == (True, 0)


def test_n5_and_precomputed(ways, tmp_path):
    data = sample("u2")
    metadata = {
        "dimensions": SHAPE[::-1],
        "blockSize": [30, 24, 16],
        "dataType": "uint16",
        "compression": {"type": "gzip"},
    }
    ways.check(data, write_store(tmp_path / "n5", data.T, "n5", metadata=metadata))
    sharding = {
        "@type": "neuroglancer_uint64_sharded_v1",
        "hash": "identity",
        "data_encoding": "gzip",
        "preshift_bits": 1,
        "minishard_bits": 1,
        "shard_bits": 1,
    }
    scale = {
        "size": SHAPE[::-1],
        "chunk_size": [32, 16, 32],
        "resolution": [4, 4, 4],
        "encoding": "raw",
        "sharding": sharding,
    }
    kind = {"type": "image", "data_type": "uint16", "num_channels": 1}
    ways.check(
        data,
        write_store(
            tmp_path / "ng",
            data.T[..., None],
            "neuroglancer_precomputed",
            multiscale_metadata=kind,
            scale_metadata=scale,
        ),
    )


@pytest.mark.parametrize(
    ("options", "on_device"),
    [
        ({"compression": "zlib", "rowsperstrip": 30}, True),
        ({"compression": "zstd", "tile": (48, 32), "byteorder": ">"}, True),
        ({"compression": "zlib", "predictor": True}, False),
    ],
)
def test_tiff(ways, tmp_path, options, on_device):
    data = sample("u4")
    tifffile.imwrite(tmp_path / "v.tif", data, **options)
    ways.check(data, tmp_path / "v.tif", on_device=on_device)


@pytest.mark.parametrize(
    "name",
    [
        "gzip",
        "shuffle gzip fletcher",
        "shuffle lz4",
        "shuffle zstd",
        "bitshuffle lz4",
        "blosc zlib 1",
        "blosc zstd 2",
    ],
)
def test_damage_gives_the_same_errors(ways, tmp_path, name):
    path = write_hdf5(tmp_path / "v.h5", sample("u2"), (32, 32, 32), **HDF5_FILTERS[name])
    random = np.random.default_rng(1)
    with h5py.File(path, "r+") as file:
        for number, origin in enumerate(
            [(32, 32, 0), (32, 32, 32), (32, 64, 0), (64, 0, 0), (0, 64, 96), (0, 0, 96), (64, 32, 0)]
        ):
            stored = bytearray(file["v"].id.read_direct_chunk(origin)[1])
            for at in random.integers(len(stored) // 8 * number, len(stored) // 8 * (number + 2), 8):
                stored[at] ^= 0x55
            file["v"].id.write_direct_chunk(origin, bytes(stored[: -3 if number == 3 else None]))
    _, refused, failed = ways.compare(path)
    assert failed > 0
    # Readers find the damage to a container, and the device may then not get to the other chunks.
    assert refused > 0 or name not in ("gzip", "shuffle zstd")
