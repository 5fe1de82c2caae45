"""Writes small sound inputs for each fuzz target: python -m fuzz.seeds FOLDER, from tests/"""

import json
import os
import shutil
import struct
import sys
import tempfile
import zlib
from pathlib import Path

import h5py
import hdf5plugin
import imagecodecs
import mrcfile
import netCDF4
import nibabel
import nrrd
import numcodecs
import numpy as np
import SimpleITK as sitk
import tifffile
import zarr
from formats import test_n5, test_precomputed
from formats.dicom_files import write_enhanced, write_series
from formats.test_itk_and_vtk import write_vti
from pydicom import uid

V = (np.arange(3 * 4 * 18) % 23 + 1).astype("u2").reshape(3, 4, 18)
V5 = np.stack([np.stack([V[:, :, :5]] * 2)] * 2)


TEXTS = ["# a\ngpu_memory = '8G' ; b\r\n--http-paths", "1.5GiB", "[::1]:9464", "0:5,:,7:", "1,2,3", "0:4"]
TEXTS += ["0:000000:0,9:ff8000:0.5", ">u2", "tczyx", "me:secret@host/v?key=1"]


def nrrds():
    header = {
        "space": "left-posterior-superior",
        "space directions": np.diag([1.0, 2, 3]),
        "space origin": [1, 2, 3],
        "space units": ["mm"] * 3,
    }
    for encoding in ("raw", "gzip", "bzip2", "ascii"):
        for name in ("v.nrrd", "v.nhdr"):
            nrrd.write(name, V, {**header, "encoding": encoding})
            yield name
    kinds = ["domain"] * 3 + ["list", "time"]
    nrrd.write("v.nrrd", V5.T, {"encoding": "raw", "kinds": kinds, "spacings": [1, 2, 3, 4, 5]})
    yield "v.nrrd"
    start = "NRRD0004\ntype: short\ndimension: 3\nsizes: 18 4 3\nendian: big\nencoding: raw\n"
    for rest in (
        "byte skip: -1\ndata file: s%02d 0 2 1 2\n",
        "line skip: 1\nbyte skip: 2\ndata file: LIST 2\ns00\ns01\ns02\n",
    ):
        for z in range(3):
            Path(f"s{z:02}").write_bytes(b"a\nbc" + V[z].tobytes())
        Path("v.nhdr").write_text(start + rest)
        yield "v.nhdr"


def niftis():
    for kind in (nibabel.Nifti1Image, nibabel.Nifti2Image):
        for name, data in (("v.nii", V), ("v.nii.gz", V.astype("f4")), ("v.hdr", V), ("v.nii", V5.T)):
            image = kind(data, np.diag([1.0, -2, 3, 1]))
            image.set_qform(image.affine, code=1)
            image.set_sform(image.affine, code=int(data is V))
            nibabel.save(image, name)
            yield name


def mrcs():
    for dtype, compression in (("i1", None), (">i2", None), ("f2", None), ("f4", "gzip")):
        with mrcfile.new("v.mrc", V.astype(dtype), compression=compression) as file:
            file.voxel_size = (1, 2, 3)
        yield "v.mrc"
    with mrcfile.new("v.mrc", V5[0]) as file:
        file.set_extended_header(np.zeros(8, "V1"))
    yield "v.mrc"


def tiffs():
    for options in (
        {},
        {"bigtiff": True, "byteorder": ">"},
        {"compression": "zlib", "predictor": True, "rowsperstrip": 3},
        {"compression": "lzw", "tile": (16, 16)},
        {"truncate": True},
    ):
        tifffile.imwrite("v.tif", V, photometric="minisblack", **options)
        yield "v.tif"
    for planes in ("contig", "separate"):
        tifffile.imwrite("v.tif", np.ones((2, 3, 5, 3), "u1"), photometric="rgb", planarconfig=planes)
        yield "v.tif"
    for truncate in (False, True):
        words = {"axes": "TZCYX", "spacing": 2.5, "unit": "um"}
        tifffile.imwrite("v.tif", V5, imagej=True, truncate=truncate, resolution=(2, 3), metadata=words)
        yield "v.tif"
    with tifffile.TiffWriter("v.tif", ome=True) as file:
        words = {"axes": "CZYX", "PhysicalSizeX": 0.5, "PhysicalSizeZ": 2, "PhysicalSizeZUnit": "nm"}
        file.write(V5[0], subifds=1, metadata=words, photometric="minisblack")
        file.write(V5[0, :, :, ::2, ::2], subfiletype=1, photometric="minisblack")
    yield "v.tif"
    tifffile.imwrite("v.tif", V, photometric="minisblack", bitspersample=12)
    yield "v.tif"
    for z in range(3):
        tifffile.imwrite(f"slice{5 * z}.tif", V[z])
    yield "."


def zarrs():
    for options in (
        {"zarr_format": 2, "compressors": None, "order": "F", "fill_value": 3},
        {"zarr_format": 2, "compressors": numcodecs.Blosc(), "filters": [numcodecs.Shuffle(2)]},
        {"compressors": [zarr.codecs.GzipCodec(), zarr.codecs.Crc32cCodec()]},
        {"compressors": None, "filters": [zarr.codecs.TransposeCodec(order=(2, 0, 1))]},
        {"shards": (4, 4, 32), "dimension_names": ["z", "y", "x"]},
    ):
        zarr.create_array(".", shape=V.shape, dtype="u2", chunks=(2, 4, 16), **options)[:] = V
        yield "."
    # Without a checksum on its index, so that changes to that are read.
    codecs = zarr.codecs.ShardingCodec(
        chunk_shape=(2, 4, 16), index_codecs=[zarr.codecs.BytesCodec()], index_location="start"
    )
    zarr.create(V.shape, store=".", dtype="f4", chunks=(4, 4, 32), codecs=[codecs], fill_value=np.nan)[:] = V
    yield "."
    for version in (2, 3):
        group = zarr.open_group(".", zarr_format=version)
        datasets = []
        for step in (1, 2):
            group.create_array(str(step), data=V5[..., ::step], compressors=None)
            steps = [
                {"type": "scale", "scale": [1, 1, 2, 1, step]},
                {"type": "translation", "translation": [0, 0, 0, 0, step / 2]},
            ]
            datasets.append({"path": str(step), "coordinateTransformations": steps})
        axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
        axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
        image = {"multiscales": [{"axes": axes, "datasets": datasets}]}
        group.attrs.update(image if version == 2 else {"ome": image})
        yield "."


def hdf5s():
    for options in (
        {},
        {"chunks": (2, 4, 8), "compression": "gzip", "shuffle": True, "fletcher32": True, "fillvalue": 7},
        {"chunks": (2, 4, 8), "scaleoffset": 0, **hdf5plugin.LZ4()},
        {"chunks": (2, 4, 8), **hdf5plugin.Bitshuffle()},
    ):
        with h5py.File("v.h5", "w") as file:
            array = file.create_dataset("v", (3, 4, 40), "u2", **options)
            array[:, :, :18] = V
            array.attrs["element_size_um"] = [3.0, 2, 1]
        yield "v.h5"
    with h5py.File("v.h5", "w") as file:
        file["v"] = V5
        tags = json.dumps({"axes": [{"key": key, "resolution": 2} for key in "tczyx"]})
        file["v"].attrs["axistags"] = np.bytes_(tags)
    yield "v.h5"
    with h5py.File("v.h5", "w") as file:
        file["entry/plot/counts"], file["entry/plot/x"] = V, np.arange(18.0)
        file["entry/plot"].attrs.update(signal=np.bytes_("counts"), axes=np.array([b"a", b".", b"x"]))
    yield "v.h5"
    with h5py.File("v.h5", "w") as file:
        group = file.create_group("DataSet/ResolutionLevel 0/TimePoint 0/Channel 0")
        group["Data"] = V
        for axis, size in zip("ZYX", (b"03", b"04", b"17"), strict=True):
            group.attrs[f"ImageSize{axis}"] = np.frombuffer(size, "S1")
        image = file.create_group("DataSetInfo/Image")
        for axis in range(3):
            image.attrs.update({f"ExtMin{axis}": np.bytes_("-1.5"), f"ExtMax{axis}": np.bytes_("2e1")})
    yield "v.h5"
    with netCDF4.Dataset("v.nc", "w") as file:
        for name, count in zip("zyx", V.shape, strict=True):
            file.createDimension(name, count)
        file.createVariable("x", "f4", "x")[:] = np.arange(18)
        file.createVariable("v", "i2", tuple("zyx"), fill_value=-9)[:] = V
    yield "v.nc"
    layout = h5py.VirtualLayout(V.shape, V.dtype)
    with h5py.File("part.h5", "w") as file:
        layout[:] = h5py.VirtualSource(file.create_dataset("v", data=V))
    with h5py.File("v.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
    yield "v.h5"


def bdvs():
    with h5py.File("v.h5", "w", libver="v108") as file:
        file["s04/resolutions"] = [[1.0, 1, 1], [2, 1, 1]]
        file["t00007/s04/0/cells"], file["t00007/s04/1/cells"] = V, V[:, :, ::2]
    Path("v.xml").write_text(
        '<SpimData><BasePath>.</BasePath><SequenceDescription><ImageLoader format="bdv.hdf5">'
        "<hdf5>v.h5</hdf5></ImageLoader><ViewSetups><ViewSetup><id>4</id><voxelSize><unit>um</unit>"
        "<size>0.5 0.5 3</size></voxelSize></ViewSetup></ViewSetups></SequenceDescription>"
        '<ViewRegistrations><ViewRegistration timepoint="7" setup="4"><ViewTransform>'
        "<affine>-1 0 0 5 0 1 0 0 0 0 6 0</affine></ViewTransform></ViewRegistration></ViewRegistrations>"
        "</SpimData>"
    )
    yield "v.xml"


def small_raws():
    for data in (V, np.asfortranarray(V.astype(">f4"))):
        np.save("v.npy", data)
        yield "v.npy"
    for name in ("v.mgh", "v.mgz"):
        nibabel.save(nibabel.MGHImage(V.astype("i2"), np.eye(4)), name)
        yield name
    nibabel.save(nibabel.AnalyzeImage(V.astype("i2"), np.eye(4)), "v.hdr")
    yield "v.hdr"


def metaimages():
    for name, compressed in (("v.mha", False), ("v.mha", True), ("v.mhd", False)):
        sitk.WriteImage(sitk.GetImageFromArray(V), name, compressed)
        yield name
    for rest in (
        "HeaderSize = -1\nElementDataFile = s%d 0 2 1\n",
        "BinaryData = False\nElementDataFile = LIST\ns0\ns1\ns2\n",
    ):
        for z in range(3):
            np.savetxt(f"s{z}", V[z], "%d")
        Path("v.mhd").write_text(f"NDims = 3\nDimSize = 18 4 3\nElementType = MET_SHORT\n{rest}")
        yield "v.mhd"


def vtis():
    for mode in ("SetDataModeToAscii", "SetDataModeToBinary", "EncodeAppendedDataOff"):
        for compressor in ("None", "ZLib", "LZ4"):
            write_vti("v.vti", V.shape, [mode, f"SetCompressorTypeTo{compressor}"], {"v": V})
            yield "v.vti"


def pngs():
    for data in (V, np.ones((3, 4, 5, 3), "u1")):
        for z in range(3):
            imagecodecs.imwrite(f"{z}.png", data[z])
        yield "."


def dicoms():
    for syntax in (uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless):
        write_series(Path(), V, syntax=syntax, each=lambda z: {"RescaleSlope": z + 1})
        yield "."
    for syntax in (uid.ExplicitVRBigEndian, uid.RLELossless, uid.JPEGLSLossless):
        write_enhanced(Path("v.dcm"), V5[0], list(np.ndindex(2, 3)), syntax=syntax, fragments=2)
        yield "v.dcm"


def n5s():
    for name in ("raw", "gzip", "bzip2"):
        test_n5.write(Path.cwd(), V, (2, 4, 16), {"type": name}, resolution=[1, 2, 3], axes=list("xyz"))
        yield "."
    for view in ("c0", "setup0/timepoint0"):
        test_n5.annotate(
            Path(), scales=[[1, 1, 1], [2, 2, 1]], pixelResolution={"unit": "um", "dimensions": [1, 1, 2]}
        )
        test_n5.write_pyramid(Path.cwd() / view, V)
        yield "."


def precomputeds():
    for dtype, scale in (("u2", {}), ("u1", {"encoding": "jpeg"}), ("u8", test_precomputed.LABELS)):
        for shards in ({}, test_precomputed.sharding(True, (0, 1, 1), "raw")):
            test_precomputed.write(
                Path.cwd(), V[None].astype(dtype), chunk_size=[16, 4, 2], **scale, **shards
            )
            yield "."


def zips():
    for options in ({}, {"shards": (4, 4, 32)}):
        with zarr.storage.ZipStore("v.zip", mode="w") as store:
            zarr.create_array(store, name="a", data=V, chunks=(2, 4, 16), compressors=None, **options)
        yield "v.zip"


def packed(writer):
    """What the writer has put into the working folder at each of its steps, as the fuzzer takes it."""
    for first in writer():
        files = sorted(path for path in Path().rglob("*") if path.is_file())
        parts = {first: b""} | {str(path): path.read_bytes() for path in files}
        yield b"\n@@@".join(name.encode() + b"\n" + data for name, data in parts.items())
        for path in list(Path().iterdir()):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def chunks():
    def seed(which, stream, settings=(0, 0, 0)):
        return struct.pack(">BH3I", which, V.nbytes, *settings) + bytes(stream)

    def stored(**options):
        with h5py.File("chunk.h5", "w") as file:
            return file.create_dataset("v", data=V, chunks=V.shape, **options).id.read_direct_chunk(
                (0, 0, 0)
            )[1]

    yield seed(0, zlib.compress(V))
    for which, codec in ((1, numcodecs.GZip), (2, numcodecs.Zstd), (3, numcodecs.Blosc), (5, numcodecs.LZ4)):
        yield seed(which, codec().encode(V))
    yield seed(3, numcodecs.Blosc("zstd", blocksize=128).encode(V))
    yield seed(4, stored(compression="lzf"))
    yield seed(6, stored(**hdf5plugin.LZ4(nbytes=128)))
    for name, code in (("none", 0), ("lz4", 2), ("zstd", 3)):
        yield seed(7, stored(**hdf5plugin.Bitshuffle(nelems=64, cname=name)), (2, 64, code))
    yield seed(8, V.tobytes())
    yield seed(10, test_n5.java_lz4(V.tobytes()))
    yield b"\x09" + bytes(10) + numcodecs.LZ4().encode(bytes(64))[4:]


FORMATS = {
    "nrrd": nrrds,
    "nifti": niftis,
    "mrc": mrcs,
    "tiff": tiffs,
    "zarr": zarrs,
    "hdf5": hdf5s,
    "bdv": bdvs,
    "raw": small_raws,
    "metaimage": metaimages,
    "vti": vtis,
    "png": pngs,
    "dicom": dicoms,
    "n5": n5s,
    "precomputed": precomputeds,
    "zip": zips,
}
TARGETS = {name: packed(writer) for name, writer in FORMATS.items()} | {
    "codecs": chunks(),
    "protocol": [
        bytes([0, 128, 3, 9, flags, 3, 0, 0, 1, 7, 2, 0, 0, 128, 5, 10, 3, 0]) for flags in (0, 8, 16)
    ],
    "replies": [bytes([which]) + bytes(100 * which) for which in range(6)] + [bytes(600)],
    "texts": [bytes([which]) + text.encode() for which, text in enumerate(TEXTS)],
}

if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    for target, seeds in TARGETS.items():
        (out / target).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            for number, content in enumerate(seeds):
                (out / target / f"seed-{number}").write_bytes(content)
