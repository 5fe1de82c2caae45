import bz2
import gzip
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor

import mrcfile
import nibabel
import nrrd
import numpy as np
import pytest
from conftest import daemon, noise

AFFINE = np.array([[0, -1.5, 0, 10], [2, 0, 0, 20], [0, 0, -3, 30], [0, 0, 0, 1]])


def zyx(affine):
    return pytest.approx(affine[2::-1][:, [2, 1, 0, 3]], abs=1e-3)


@pytest.mark.parametrize("name", ["v.nrrd", "v.nhdr"])
@pytest.mark.parametrize("encoding", ["raw", "gzip"])
@pytest.mark.parametrize("dtype", ["i1", ">u2", "f8"])
def test_nrrd(cache, tmp_path, name, encoding, dtype):
    data = noise((9, 40, 70), dtype)
    header = {
        "encoding": encoding,
        "space": "LPS",
        "space directions": AFFINE[:3, :3].T,
        "space origin": AFFINE[:3, 3],
    }
    nrrd.write(str(tmp_path / name), data, header, index_order="C")
    cache.check(data, tmp_path / name)
    info = cache.info(tmp_path / name)
    assert (info["spacing"], np.array(info["transform"]), info["world"]) == ([3, 1.5, 2], zyx(AFFINE), "LPS")


def test_an_nrrd_axis_that_is_not_of_space_is_the_channels(cache, tmp_path):
    data = noise((5, 6, 7, 3))
    nrrd.write(
        str(tmp_path / "v.nrrd"), data, {"kinds": ["vector", "domain", "domain", "domain"]}, index_order="C"
    )
    cache.check(data[..., 1], tmp_path / "v.nrrd", "--channel", 1)


HEADER = "NRRD0004\ntype: unsigned short\ndimension: 3\nsizes: 7 6 4\nspacings: 1 2 3\nendian: little\nencoding: raw\n"


@pytest.mark.parametrize(
    "header",
    [
        HEADER + "data file: données/all.raw\nline skip: 1\nbyte skip: 2\n",
        (
            HEADER
            + "# Grüße\nnote:=a: b\nexif:Make:=A\nexif:Model:=B\ntype:of: scan:=CT\ndata file: données\\all.raw\nbyte skip: -1"
        ).replace("\n", "\r\n"),
        "\ufeff" + HEADER.upper().replace(": ", ":\t ") + "DataFile: ./données/s%02d.raw 0 3 1  \n\n",
        (HEADER + "data file: données/all.raw\nbyte skip: 9\n").replace("\n", "\r"),
        HEADER + "data file: LIST\n" + "".join(f"données/s{z:02}.raw\n" for z in range(4)),
    ],
)
def test_nrrd_headers_as_people_save_them(cache, tmp_path, header):
    data = noise((4, 6, 7))
    (tmp_path / "données").mkdir()
    (tmp_path / "données/all.raw").write_bytes(b"a line\n.." + data.tobytes())
    for z, plane in enumerate(data):
        plane.tofile(tmp_path / f"données/s{z:02}.raw")
    (tmp_path / "v.nhdr").write_bytes(header.encode())
    cache.check(data, tmp_path / "v.nhdr")
    assert cache.info(tmp_path / "v.nhdr")["spacing"] == [3, 2, 1]


@pytest.mark.parametrize(
    ("old", "new", "word"),
    [
        ("raw", "hex", "hex"),
        ("7 6 4", "7 6", "sizes"),
        ("7 6 4", "7 6 5", "truncated"),
        ("1 2 3", "1,5 2 3", "1,5"),
        ("endian: little\n", "", "endian"),
    ],
)
def test_a_bad_nrrd_header_is_refused_with_the_cause(cache, tmp_path, old, new, word):
    (tmp_path / "v.nrrd").write_bytes(HEADER.replace(old, new).encode() + b"\n" + noise((4, 6, 7)).tobytes())
    assert word in cache.refusal(tmp_path / "v.nrrd")


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("name", ["v.nii", "v.nii.gz", "v.hdr", "v.img.gz"])
@pytest.mark.parametrize(("order", "form"), [("<", "sform"), (">", "qform")])
def test_nifti(cache, tmp_path, kind, name, order, form):
    data = noise((2, 9, 20, 30), "i2")
    image = kind(data.T, None, kind.header_class(endianness=order), dtype="i2")
    getattr(image, f"set_{form}")(AFFINE, 1)
    image.header.set_slope_inter(2, -1000)
    image.header.set_xyzt_units("mm")
    nibabel.save(image, tmp_path / name)
    saved = nibabel.load(tmp_path / name).dataobj
    cache.check(saved.get_unscaled().T[1], tmp_path / name, "--time", 1)
    info = cache.info(tmp_path / name)
    assert np.array(info["transform"]) == zyx(AFFINE)
    assert (info["value_scale"], info["value_offset"], info["spacing_unit"]) == (
        saved.slope,
        saved.inter,
        "millimeter",
    )


@pytest.mark.parametrize("dtype", ["i1", ">i2", "u2", "f4", "f2"])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_mrc(cache, tmp_path, dtype, compression):
    data = noise((9, 20, 30), dtype)
    with mrcfile.new(tmp_path / "v", data, compression=compression) as file:
        file.set_extended_header(np.ones(50, "u1"))
        file.voxel_size = (1, 2, 3)
    cache.check(data.astype("f4" if dtype == "f2" else dtype), tmp_path / "v")
    assert cache.info(tmp_path / "v")["spacing"] == [3, 2, 1]


def test_an_mrc_map_is_placed_by_its_axis_order(cache, tmp_path):
    with mrcfile.new(tmp_path / "v.map", noise((8, 8, 8), "f4")) as file:
        file.voxel_size = (1, 2, 3)
        file.header.mapc, file.header.mapr, file.header.maps = 3, 1, 2
    assert cache.info(tmp_path / "v.map")["transform"] == [[0, 0, 3, 0], [2, 0, 0, 0], [0, 1, 0, 0]]


def test_bare_voxels_need_a_shape_that_fits(cache, tmp_path):
    data = noise((9, 20, 30), ">u2")
    path = tmp_path / "v.raw"
    data.tofile(path)
    assert "--shape" in cache.refusal(path)
    cache.check(data, path, "--shape", "9,20,30", "--dtype", ">u2")
    cache.check(data.view("u1"), path, "--shape", "9,20,60", "--dtype", "uint8")
    assert "--offset" in cache.refusal(path, "--shape", "8,20,30", "--dtype", "uint16")
    cache.check(data[1:], path, "--shape", "8,20,30", "--dtype", ">u2", "--offset", 1200)
    assert "10800 bytes" in cache.refusal(path, "--shape", "10,20,30", "--dtype", "uint16")


def test_a_small_box_of_a_sparse_100_gib_reads_only_its_rows(tmp_path):
    volume = np.memmap(tmp_path / "v.raw", "u2", "w+", shape=(3200, 4096, 4096))
    volume[3008:3040, 64:96, 64:96] = data = noise((32, 32, 32))
    volume.flush()
    with daemon(tmp_path) as cache:
        cache.check(
            data,
            tmp_path / "v.raw",
            "--shape",
            "3200,4096,4096",
            "--dtype",
            "u2",
            "--region",
            "3008:3040,64:96,64:96",
        )
        assert data.nbytes < cache.bytes_read() < 33 * 32 * 4096, "a row is read a page at a time"


def test_a_gzip_stream_is_unpacked_once_and_again_if_that_is_lost(tmp_path):
    data = noise((150, 256, 256))
    path = tmp_path / "data/v.nii.gz"
    path.parent.mkdir()
    nibabel.save(nibabel.Nifti1Image(data.T, np.eye(4)), path)
    with daemon(tmp_path) as cache:
        cache.check(data, path)
    with daemon(tmp_path) as cache:
        cache.check(data[140:141], path, "--region", "140:141,:,:")
        assert cache.bytes_read() < path.stat().st_size / 5
        for piece in list((tmp_path / "cache").rglob("piece-*"))[::2]:
            piece.unlink()
        cache.check(data, path)
    shutil.rmtree(tmp_path / "cache")
    with daemon(tmp_path, "--cache-size", "2M") as cache:
        assert "--cache-size" in cache.refusal(path)
    assert list(path.parent.iterdir()) == [path]


def test_a_gzip_streams_header_is_read_alone_and_a_scan_needs_no_cache_folder(tmp_path):
    data = noise((60, 256, 256))
    nibabel.save(nibabel.Nifti1Image(data.T, np.eye(4)), path := tmp_path / "v.nii.gz")
    with daemon(tmp_path) as cache:
        cache.info(path)
        assert cache.bytes_read() < path.stat().st_size / 10
        cache.check(data, path)
    assert not list(tmp_path.glob("cache/**/piece-*"))


@pytest.mark.parametrize("spoil", [lambda data: data[:-3000], lambda data: data[:-8] + bytes(4) + data[-4:]])
def test_a_damaged_gzip_stream_gives_no_voxels(cache, tmp_path, spoil):
    image = nibabel.Nifti1Image(noise((64, 64, 64)), np.eye(4))
    (tmp_path / "v.nii.gz").write_bytes(spoil(gzip.compress(image.to_bytes())))
    for _ in range(2):
        assert "gzip" in cache.refusal(tmp_path / "v.nii.gz", "--region", "0:1,:,:")


def test_a_gzip_stream_may_have_members_but_must_have_its_end(cache, tmp_path):
    data = noise((64, 64, 64))
    stream = gzip.compress(data[:9].tobytes()) + gzip.compress(data[9:].tobytes())
    call = (tmp_path / "v.gz", "--shape", "64,64,64", "--dtype", "uint16")
    call[0].write_bytes(stream + bytes(10))
    cache.check(data, *call)
    call[0].write_bytes(stream[:-8])
    assert "truncated" in cache.refusal(*call)


@pytest.mark.parametrize("columns", [348, 540])
def test_an_mrc_file_is_not_taken_for_nifti_by_its_width(cache, tmp_path, columns):
    data = noise((2, 3, columns), "f4")
    mrcfile.write(tmp_path / "v.mrc", data)
    cache.check(data, tmp_path / "v.mrc")


def patched_mrc(path, data, *words):
    """Each word is its index, its format and its value."""
    mrcfile.write(path, data, overwrite=True, voxel_size=2)
    whole = bytearray(path.read_bytes())
    for index, form, value in words:
        struct.pack_into(form, whole, 4 * index, value)
    path.write_bytes(whole)
    return path


def test_imods_flags_and_older_mrc_files(cache, tmp_path):
    data, path = -noise((2, 4, 8), "i1"), tmp_path / "v.mrc"

    def by_imod(flags, version=0):
        return patched_mrc(
            path, data, (38, "i", 1146047817), (39, "i", flags), (27, "i", version), (49, "f", 6)
        )

    cache.check(data.view("u1"), by_imod(0))
    cache.check(data, by_imod(1))
    assert [cache.info(by_imod(*each))["transform"][2][3] for each in ([1], [5], [1, 20140])] == [-6, 6, 6]
    assert "4-bit" in cache.refusal(by_imod(16))
    cache.check(data.view("u1"), patched_mrc(path, data, (19, "f", 137), (20, "f", 255)))
    assert cache.info(patched_mrc(path, data, (17, "i", -2)))["transform"][1][1] == -2
    assert "stack of volumes" in cache.refusal(patched_mrc(path, data, (22, "i", 401), (9, "i", 3)))


@pytest.mark.parametrize(("scale", "spacing"), [(1, [3, 1.5, 2]), (1.1, [1.1] * 3)])
def test_only_an_sform_of_unit_steps_gives_way_to_the_qform(cache, tmp_path, scale, spacing):
    image = nibabel.Nifti1Image(noise((4, 5, 6)), None)
    image.header.set_qform(AFFINE, 1)
    image.header.set_sform(np.diag([scale, scale, scale, 1]), 2)
    nibabel.save(image, tmp_path / "v.nii")
    assert cache.info(tmp_path / "v.nii")["spacing"] == pytest.approx(spacing)


def test_streams_that_daemons_unpack_at_once_keep_to_the_cache_size(tmp_path):
    data = np.random.default_rng(0).integers(0, 256, (32, 256, 256), "u1")
    packed = gzip.compress(nibabel.Nifti1Image(data.T, None).to_bytes(), 1)
    for i in range(10):
        (tmp_path / f"{i}.nii.gz").write_bytes(packed)
    (tmp_path / "second").mkdir()
    (tmp_path / "second/cache").symlink_to(tmp_path / "cache")
    # What version 0.1.0 left is counted, and makes way.
    (tmp_path / "cache/levels-1").mkdir(0o700, parents=True)
    (tmp_path / "cache/levels-1/old").mkdir()
    (tmp_path / "cache/levels-1/old/01-0-0-0").write_bytes(bytes(7 << 20))
    with (
        daemon(tmp_path, "--cache-size", "8M") as one,
        daemon(tmp_path / "second", "--cache-size", "8M") as other,
        ThreadPoolExecutor(10) as threads,
    ):
        list(threads.map(lambda i: (one, other)[i % 2].info(tmp_path / f"{i}.nii.gz"), range(10)))
        assert 2 << 20 < sum(file.stat().st_size for file in (tmp_path / "cache").rglob("*")) <= 8 << 20
        one.check(data, tmp_path / "0.nii.gz")


@pytest.mark.parametrize(("command", "name"), [("read", "x.nii"), ("read", "x.nii.gz"), ("render", "x.jpg")])
def test_no_file_is_written_under_another_formats_ending(cache, tmp_path, command, name):
    mrcfile.write(tmp_path / "v.mrc", noise((4, 4, 4)))
    done = cache.run(command, tmp_path / "v.mrc", "-o", tmp_path / name)
    assert done.returncode == 2 and "end the name in" in done.stderr and not (tmp_path / name).exists()


@pytest.mark.parametrize("encoding", ["bzip2", "ascii"])
@pytest.mark.parametrize("shape", [(9, 40, 70), (2, 9, 40, 70)])
@pytest.mark.parametrize("dtype", ["u1", "i8", "f4"])
def test_nrrd_in_bzip2_and_as_text(cache, tmp_path, encoding, shape, dtype):
    data = (noise(shape, "f8") / -7 + 20).astype(dtype)
    path = tmp_path / "v.nrrd"
    nrrd.write(str(path), data, {"encoding": encoding}, index_order="C")
    choice = ["--axes", "tzyx", "--time", 1] * (len(shape) - 3)
    cache.check(data[1] if choice else data, path, *choice)
    path.write_bytes(path.read_bytes()[:-50])
    assert "truncated" in cache.refusal(path, *choice)


def test_numbers_as_people_write_them(cache, tmp_path):
    start = "NRRD0004\ntype: {}\ndimension: 2\nsizes: 3 2\nencoding: text\n\n"
    path = tmp_path / "v.nrrd"
    path.write_text(start.format("float") + " +1.5,\t-inf, 1e-60\r\n\r\nNaN 2E3 .5")
    cache.check(np.array([[[1.5, -np.inf, 0], [np.nan, 2000, 0.5]]], "f4"), path)
    for word in ("256", "-1", "1.5", "nan"):
        path.write_text(start.format("uchar") + f"1 2.0 3 4e1 {word} 6")
        assert f'"{word}" is no uint8' in cache.refusal(path)


def test_bzip2_streams_of_many_members(cache, tmp_path):
    data = noise((9, 40, 70), "f4")
    mrcfile.write(tmp_path / "v.mrc", data)
    nibabel.save(nibabel.Nifti1Image(data.T, AFFINE), tmp_path / "v.nii")
    for name in ("v.mrc", "v.nii"):
        whole = (tmp_path / name).read_bytes()
        packed = bytearray(bz2.compress(whole[:5000]) + bz2.compress(whole[5000:]))
        (tmp_path / f"{name}.bz2").write_bytes(packed)
        cache.check(data, tmp_path / f"{name}.bz2")
        packed[-500] ^= 1
        (tmp_path / f"{name}.bz2").write_bytes(packed)
        assert "bzip2" in cache.refusal(tmp_path / f"{name}.bz2")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(70, 90, 130), (1, 40, 70), (40, 70), (5, 1, 1), (3, 40, 9, 7, 2)])
@pytest.mark.parametrize(("dtype", "version"), [("u1", (1, 0)), (">i2", (2, 0)), ("f8", (3, 0))])
def test_npy_is_served_as_numpy_indexes_it(cache, tmp_path, order, shape, dtype, version):
    data = np.asarray(noise(shape, dtype), order=order)
    with open(tmp_path / "v.npy", "wb") as file:
        np.lib.format.write_array(file, data, version)
    (tmp_path / "v.npy.gz").write_bytes(gzip.compress((tmp_path / "v.npy").read_bytes(), 1))
    for name in ("v.npy", "v.npy.gz"):
        if len(shape) == 5:
            cache.check(data[2, ..., 1], tmp_path / name, "--axes", "tzyxc", "--time", 2, "--channel", 1)
        else:
            cache.check(data.reshape(-1, *shape[-2:]), tmp_path / name)


def test_what_read_writes_is_read_again(cache, tmp_path):
    data = noise((9, 40, 70), "f2")
    np.save(tmp_path / "v.npy", data)
    cache.output("read", tmp_path / "v.npy", "-o", tmp_path / "w.npy")
    cache.check(data.astype("f4"), tmp_path / "w.npy")
    (tmp_path / "w.npy").write_bytes((tmp_path / "w.npy").read_bytes()[:-1])
    assert "truncated" in cache.refusal(tmp_path / "w.npy")


@pytest.mark.parametrize(
    ("dtype", "words"), [("c8", "complex"), ("O", "|O"), ("u1,f4", "records"), ("M8[s]", "M8")]
)
def test_npy_that_holds_no_voxels(cache, tmp_path, dtype, words):
    np.save(tmp_path / "v.npy", np.zeros((2, 3, 4), dtype))
    assert words in cache.refusal(tmp_path / "v.npy")


@pytest.mark.parametrize("name", ["v.mgh", "v.mgz"])
@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "f4"])
def test_mgh(cache, tmp_path, name, dtype):
    data = noise((2, 9, 41, 70), dtype)
    nibabel.save(nibabel.MGHImage(data.T, AFFINE), tmp_path / name)
    cache.check(data[1], tmp_path / name, "--time", 1)
    info = cache.info(tmp_path / name)
    assert (info["spacing"], np.array(info["transform"]), info["world"]) == ([3, 1.5, 2], zyx(AFFINE), "RAS")


@pytest.mark.parametrize("ending", ["", ".gz"])
@pytest.mark.parametrize("endianness", ["<", ">"])
def test_analyze_has_no_sides(cache, tmp_path, ending, endianness):
    data = noise((9, 40, 70), "i2")
    header = nibabel.AnalyzeHeader(endianness=endianness)
    header.set_data_dtype("i2")
    nibabel.save(nibabel.AnalyzeImage(data.T, np.diag([-2, 1.5, 3, 1]), header), tmp_path / "v.img")
    with open(tmp_path / "v.hdr", "r+b") as file:
        file.seek(112)
        file.write(struct.pack(f"{endianness}f", 0.5))  # SPM's scale.
    for path in list(tmp_path.iterdir()) if ending else []:
        path.with_name(path.name + ending).write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    for name in ("v.hdr", "v.img"):
        cache.check(data, tmp_path / f"{name}{ending}")
    info = cache.info(tmp_path / f"v.hdr{ending}")
    assert (info["spacing"], info["world"], info["value_scale"]) == ([3, 1.5, 2], None, 0.5)
    assert "sides are unknown" in cache.output("info", tmp_path / f"v.hdr{ending}")


@pytest.mark.parametrize(
    ("name", "start", "words"),
    [
        ("v", b"ZISRAWFILE", "CZI, which is not supported: bioformats2raw"),
        ("v", b"\xda\xce\xbe\x0a", "ND2, which is not supported: bioformats2raw"),
        ("v.LIF", b"\x70\0\0\0", "LIF, which is not supported: bioformats2raw"),
        ("v.mat", b"MATLAB 5.0 MAT-file", "-v7.3"),
        ("v.npz", b"PK\x03\x04", ".npy"),
    ],
)
def test_other_formats_are_refused_with_a_way_out(cache, tmp_path, name, start, words):
    (tmp_path / name).write_bytes(start + bytes(2000))
    assert words in cache.refusal(tmp_path / name)
