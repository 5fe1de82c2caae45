"""MetaImage and VTK's ImageData."""

import base64
import struct

import numpy as np
import pytest
import SimpleITK as sitk
from conftest import noise
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkIOXML import vtkXMLImageDataWriter

DIRECTION = [0, -1, 0, 0.6, 0, -0.8, 0.8, 0, 0.6]


def places(transform, voxels):
    """In x, y and z."""
    return pytest.approx(np.array([(np.array(transform) @ [*voxel, 1])[::-1] for voxel in voxels]), abs=1e-5)


VOXELS = [(0, 0, 0), (1, 0, 0), (0, 2, 0), (0, 0, 3)]


@pytest.mark.parametrize("name", ["v.mha", "v.mhd"])
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("dtype", ["i1", "u2", "i8", "f4"])
def test_metaimage(cache, tmp_path, name, compressed, dtype):
    data = noise((9, 40, 70), dtype)
    image = sitk.GetImageFromArray(data)
    image.SetSpacing([0.5, 2, 3])
    image.SetOrigin([10, -20, 30])
    image.SetDirection(DIRECTION)
    sitk.WriteImage(image, tmp_path / name, compressed)
    cache.check(data, tmp_path / name)
    info = cache.info(tmp_path / name)
    assert (info["spacing"], info["world"]) == (pytest.approx([3, 2, 0.5]), "LPS")
    expected = [image.TransformIndexToPhysicalPoint(voxel[::-1]) for voxel in VOXELS]
    assert np.array(expected) == places(info["transform"], VOXELS)


def test_a_metaimages_vectors_and_time_points(cache, tmp_path):
    data = noise((5, 6, 7, 3))
    sitk.WriteImage(sitk.GetImageFromArray(data, isVector=True), tmp_path / "v.mha", True)
    cache.check(data[..., 2], tmp_path / "v.mha", "--channel", 2)
    sitk.WriteImage(sitk.GetImageFromArray(data, isVector=False), tmp_path / "v.mha")
    cache.check(data[4], tmp_path / "v.mha", "--time", 4)


HEADER = "NDims = 3\nDimSize = 7 6 4\nElementSpacing = 1 2 3\nElementType = MET_USHORT\nElementByteOrderMSB = True\n"


@pytest.mark.parametrize(
    "header",
    [
        HEADER + "HeaderSize = 5\nElementDataFile = données/all of it.raw",
        (
            "\ufeff# Grüße\n\n" + HEADER + "HeaderSize = -1\nElementDataFile = données\\all of it.raw\n"
        ).replace("\n", "\r\n"),
        HEADER.lower().replace(" = ", "=\t") + "ElementDataFile = données/s%02d.raw 0 3 1  \n\n",
        (
            HEADER + "ElementDataFile = LIST 2D\n" + "".join(f"données/s{z:02}.raw\n" for z in range(4))
        ).replace("\n", "\r"),
        "ElementDataFile = text\nBinaryData = False\n" + HEADER,
    ],
)
def test_metaimage_headers_as_people_write_them(cache, tmp_path, header):
    data = noise((4, 6, 7), ">u2")
    (tmp_path / "données").mkdir()
    (tmp_path / "données/all of it.raw").write_bytes(b"12345" + data.tobytes())
    for z, plane in enumerate(data):
        plane.tofile(tmp_path / f"données/s{z:02}.raw")
    np.savetxt(tmp_path / "text", data.reshape(-1, 7))
    (tmp_path / "v.mhd").write_bytes(header.encode())
    cache.check(data, tmp_path / "v.mhd")
    assert cache.info(tmp_path / "v.mhd")["spacing"] == [3, 2, 1]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("7 6 4", "7 6 5", "truncated"),
        ("7 6 4", "7 6", "DimSize"),
        ("1 2 3", "1,5 2 3", "1,5"),
        ("MET_USHORT", "MET_STRING", "MET_STRING"),
        ("True", "True\nBinaryDataByteOrderMSB = False", "twice"),
        ("True", "yes", "True or False"),
        ("True", "True\nCompressedData = True", "zlib"),
    ],
)
def test_a_metaimage_header_that_is_wrong(cache, tmp_path, old, new, words):
    (tmp_path / "v.mha").write_bytes(
        f"{HEADER.replace(old, new)}ElementDataFile = LOCAL\n".encode() + bytes(336)
    )
    assert words in cache.refusal(tmp_path / "v.mha")


def test_a_zlib_stream_is_read_to_its_end_whatever_size_the_header_gives_it(cache, tmp_path):
    data = noise((9, 40, 70))
    sitk.WriteImage(sitk.GetImageFromArray(data), tmp_path / "v.mhd", True)
    size = (tmp_path / "v.zraw").stat().st_size
    (tmp_path / "v.mhd").write_text((tmp_path / "v.mhd").read_text().replace(str(size), str(size - 2000)))
    cache.check(data, tmp_path / "v.mhd")


def write_vti(path, shape, settings=(), points=None, cells=None):
    image = vtkImageData()
    image.SetExtent(2, shape[2] + 1, -3, shape[1] - 4, 0, shape[0] - 1)
    image.SetSpacing(0.5, 2, 3)
    image.SetOrigin(10, -20, 30)
    image.SetDirectionMatrix(*DIRECTION)
    for place, arrays in ((image.GetPointData(), points), (image.GetCellData(), cells)):
        for name, data in (arrays or {}).items():
            array = numpy_to_vtk(data.reshape(-1, *data.shape[3:]), deep=True)
            array.SetName(name)
            place.AddArray(array)
    writer = vtkXMLImageDataWriter()
    writer.SetFileName(str(path))
    writer.SetInputData(image)
    for setting in settings:
        getattr(writer, setting)()
    assert writer.Write()
    return image


@pytest.mark.parametrize(
    "mode",
    [["SetDataModeToAscii"], ["SetDataModeToBinary"], ["EncodeAppendedDataOn"], ["EncodeAppendedDataOff"]],
)
@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        ("i1", ["SetCompressorTypeToNone"]),
        ("f8", ["SetCompressorTypeToNone", "SetHeaderTypeToUInt64", "SetByteOrderToBigEndian"]),
        ("u2", ["SetCompressorTypeToZLib"]),
        ("f4", ["SetCompressorTypeToLZ4", "SetHeaderTypeToUInt64"]),
        ("u8", ["SetCompressorTypeToLZMA", "SetByteOrderToBigEndian"]),
    ],
)
def test_vti(cache, tmp_path, mode, dtype, settings):
    data, vectors = noise((9, 40, 70), dtype), noise((9, 40, 70, 3), dtype, 1)
    path = tmp_path / "v.vti"
    write_vti(path, data.shape, mode + settings, {"a > b": vectors, "plain": data})
    cache.check(data, path, "--array", "plain")
    cache.check(vectors[..., 1], path, "--array", "a > b", "--channel", 1)
    path.write_bytes(path.read_bytes()[:-300])
    assert "truncated" in cache.refusal(path, "--array", "plain")


def test_vti_points_and_cells_lie_where_vtk_has_them(cache, tmp_path):
    points, cells = noise((4, 5, 6)), noise((3, 4, 5))
    image = write_vti(tmp_path / "v.vti", points.shape, points={"p": points}, cells={"c": cells})
    assert "--array" in cache.refusal(tmp_path / "v.vti")
    cache.check(cells, tmp_path / "v.vti", "--array", "c")
    for name, half in (("p", 0), ("c", 0.5)):
        expected = [[0.0] * 3 for _ in VOXELS]
        for (z, y, x), point in zip(VOXELS, expected, strict=True):
            image.TransformContinuousIndexToPhysicalPoint(x + 2 + half, y - 3 + half, z + half, point)
        assert np.array(expected) == places(
            cache.info(tmp_path / "v.vti", "--array", name)["transform"], VOXELS
        )


def test_a_vti_as_other_programs_write_it(cache, tmp_path):
    data = noise((2, 3, 4))
    encoded = (base64.b64encode(struct.pack("<I", data.nbytes)) + base64.b64encode(data)).decode()
    text = (
        "\ufeff<?xml version='1.0'?>\r\n<!-- a > b -->\r\n<VTKFile type='ImageData'><ImageData><Piece Extent='0 3 0 2 0 1'>"
        "<PointData Scalars='v'><DataArray Name='u' type='UInt8' format='ascii'>1 x</DataArray>"
        f"<DataArray Name='v' type='UInt16' format='binary'>\r\n {encoded}\r\n</DataArray></PointData></Piece></ImageData></VTKFile>"
    )
    path = tmp_path / "v.vti"
    path.write_text(text)
    cache.check(data, path)
    assert '"x" is no uint8' in cache.refusal(path, "--array", "u")
    for old, new, words in (
        ("0 3", "0 2", "its extent needs"),
        ("</Piece>", "</Piece><Piece/>", "several pieces"),
    ):
        path.write_text(text.replace(old, new))
        assert words in cache.refusal(path)
