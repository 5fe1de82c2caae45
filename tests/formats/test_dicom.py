import os
import shutil

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from conftest import daemon, noise
from formats.dicom_files import PATIENT, item, write_enhanced, write_image, write_series
from pydicom import uid

DATA = noise((7, 20, 33), "i2") * 9 - 500
PLAIN = [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian]
LOSSLESS = [uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless]
SYNTAXES = [*PLAIN, uid.DeflatedExplicitVRLittleEndian, *LOSSLESS]


def by_itk(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("dtype", ["u1", "i2", "u2"])
def test_a_series_is_ordered_by_position(cache, tmp_path, syntax, dtype):
    data = DATA.astype(dtype)
    paths = write_series(tmp_path, data, syntax=syntax, RescaleSlope=2, RescaleIntercept=-1024)
    cache.check(data, tmp_path)
    info = cache.info(paths[3])
    assert (info["shape"], info["spacing"], info["world"]) == ([7, 20, 33], [2.5, 0.5, 0.75], "LPS")
    assert info["transform"] == [[2.5, 0, 0, 5], [0, 0.5, 0, 20], [0, 0, 0.75, -10]]
    assert (info["value_scale"], info["value_offset"]) == (2, -1024)


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("fragments", [1, 3])
def test_the_frames_of_an_enhanced_file_are_sorted_into_time_points(cache, tmp_path, syntax, fragments):
    data = noise((2, 4, 20, 33))
    order = np.random.default_rng(0).permutation(list(np.ndindex(2, 4)))
    path = write_enhanced(tmp_path / "v.dcm", data, order, syntax=syntax, fragments=fragments)
    cache.check(data[1], path, "--time", 1)
    info = cache.info(path)
    assert (info["spacing"], info["time_points"], info["value_offset"]) == ([3, 0.5, 0.75], 2, -7)


def test_a_frame_of_a_large_file_is_read_alone(tmp_path):
    data = noise((200, 256, 256))
    path = write_image(tmp_path / "v.dcm", data)
    with daemon(tmp_path) as cache:
        cache.check(data[150:151], path, "--region", "150:151,:,:")
        assert cache.bytes_read() < data.nbytes / 10


@pytest.mark.parametrize(
    ("syntax", "planar"), [(PLAIN[0], 0), (PLAIN[1], 1), *((each, 0) for each in LOSSLESS)]
)
def test_colours_are_channels(cache, tmp_path, syntax, planar):
    data = noise((3, 20, 33, 3), "u1")
    path = write_image(tmp_path / "v.dcm", data, syntax, PlanarConfiguration=planar)
    for channel in range(3):
        cache.check(data[..., channel], path, "--channel", channel)


def test_lossy_jpeg(cache, tmp_path):
    data = noise((2, 24, 40), "u1")
    path = write_image(tmp_path / "v.dcm", data, uid.JPEGBaseline8Bit)
    cache.check([imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(plane, 90)) for plane in data], path)


@pytest.mark.parametrize("syntax", [PLAIN[1], uid.JPEGLosslessSV1, uid.JPEGLSLossless])
def test_bits_that_are_not_stored_are_no_part_of_a_voxel(cache, tmp_path, syntax):
    write_series(tmp_path, DATA & 0xFFF | (0x4000 if syntax == PLAIN[1] else 0), syntax=syntax, BitsStored=12)
    cache.check(DATA, tmp_path)


@pytest.mark.parametrize(
    ("orientation", "step"),
    [
        ([1, 0, 0, 0, 1, 0], (0, 0, -2)),
        ([0, 1, 0, 0, 0, -1], (2, 0, 0)),
        ([0.8, 0.6, 0, 0, 0, -1], (-1.2, 1.6, 0)),
    ],
)
def test_a_series_lies_and_looks_as_its_nifti_conversion(cache, tmp_path, orientation, step):
    data = np.zeros((24, 40, 30), "i2")
    data[2:8, 3:30, 2:6] = data[2:20, 3:8, 2:6] = data[15:20, 3:8, 2:25] = 900
    write_series(tmp_path / "v", data, step, ImageOrientationPatient=orientation)
    image = by_itk(tmp_path / "v")
    sitk.WriteImage(image, tmp_path / "v.nii")
    cache.check(sitk.GetArrayFromImage(image), tmp_path / "v")
    lps, ras = (np.array(cache.info(tmp_path / name)["transform"]) for name in ("v", "v.nii"))
    assert lps == pytest.approx(ras * [[1], [-1], [-1]], abs=1e-4)
    picture = cache.picture(tmp_path / "v")
    assert np.abs(picture - cache.picture(tmp_path / "v.nii")).max() <= 1
    assert np.abs(picture - picture[:, ::-1]).max() > 50


def test_gantry_tilt_goes_into_the_transform(cache, tmp_path):
    write_series(tmp_path, DATA, ImageOrientationPatient=[1, 0, 0, 0, 0.96, -0.28])
    cache.check(DATA, tmp_path)
    expected = [[2.5, -0.14, 0, 5], [0, 0.48, 0, 20], [0, 0, 0.75, -10]]
    assert np.array(cache.info(tmp_path)["transform"]) == pytest.approx(np.array(expected))


def test_slices_with_scales_of_their_own_give_real_values(cache, tmp_path):
    write_series(tmp_path, DATA, each=lambda z: {"RescaleSlope": 0.25 * (z + 1), "RescaleIntercept": z})
    z = np.arange(7)[:, None, None]
    cache.check((DATA * 0.25 * (z + 1) + z).astype("f4"), tmp_path)
    assert cache.info(tmp_path)["value_scale"] == 1


@pytest.mark.parametrize("lost", [1, 3, 5])
def test_a_lost_slice_is_refused(cache, tmp_path, lost):
    paths = write_series(tmp_path, DATA)
    paths[lost].unlink()
    message = cache.refusal(tmp_path)
    assert f"{paths[lost - 1].name} and {paths[lost + 1].name} are 5 mm apart" in message
    cache.check(np.delete(DATA, lost, 0), tmp_path, "--close-gaps")
    assert cache.info(tmp_path, "--close-gaps")["spacing"] == [None, 0.5, 0.75]


@pytest.mark.parametrize(
    ("position", "words"),
    [(lambda z: [0, 0, z + max(z - 3, 0) / 4], "uneven"), (lambda z: [3 * (z == 2), 0, z], "to one side")],
)
def test_slices_off_an_even_line_are_refused(cache, tmp_path, position, words):
    write_series(tmp_path, DATA, each=lambda z: {"ImagePositionPatient": position(z)})
    assert words in cache.refusal(tmp_path)


def test_rounded_positions_are_even(cache, tmp_path):
    write_series(tmp_path, DATA, each=lambda z: {"ImagePositionPatient": [0, 0, round(0.625 * z, 2)]})
    assert cache.info(tmp_path)["spacing"][0] == 0.625


def test_series_echoes_and_localizers_are_arrays_to_choose_from(cache, tmp_path):
    write_series(tmp_path / "a", DATA)
    write_series(tmp_path / "a", DATA[:1] + 1, stem="scout", ImageOrientationPatient=[0, 1, 0, 0, 0, -1])
    second = {"SeriesInstanceUID": "1.2.4", "SeriesNumber": 12, "Modality": "MR"}
    echoes = [write_series(tmp_path / "b", DATA + n, stem=f"e{n}_", EchoTime=9 * n, **second) for n in (1, 2)]
    (tmp_path / "a/notes.txt").write_text("no DICOM")
    report = item(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.5", PatientName=PATIENT)
    report.save_as(tmp_path / "a/report.dcm", enforce_file_format=True, implicit_vr=True)
    message = cache.refusal(tmp_path)
    assert all(f"{name}  (" in message for name in ("CT-1.1", "CT-1.2", "MR-12.1", "MR-12.2"))
    cache.check(DATA, tmp_path, "--array", "CT-1.1")
    cache.check(DATA + 1, tmp_path, "--array", "MR-12.1")
    cache.check(DATA + 2, echoes[1][4])
    assert "no image" in cache.refusal(tmp_path / "a/report.dcm")


def test_images_at_one_position_are_time_points_if_none_is_missing(cache, tmp_path):
    times = [write_series(tmp_path, DATA + t, stem=f"t{9 - t}_", AcquisitionNumber=t) for t in range(3)]
    cache.check(DATA + 2, tmp_path, "--time", 2)
    times[1][4].unlink()
    assert "some are missing" in cache.refusal(tmp_path)
    for z in (0, 1, 2, 3, 5, 6):
        times[2][z].unlink()
    assert "are missing" in cache.refusal(tmp_path)


def test_a_copy_of_a_slice_is_named(cache, tmp_path):
    shutil.copy(write_series(tmp_path, DATA)[2], tmp_path / "copy")
    assert "copy and im" in cache.refusal(tmp_path)


def test_images_without_positions_follow_their_numbers(cache, tmp_path):
    paths = write_series(tmp_path, DATA, each=lambda z: {"ImagePositionPatient": None, "InstanceNumber": z})
    cache.check(DATA, tmp_path)
    assert "no positions" in cache.info(tmp_path)["note"]
    paths[3].unlink()
    assert "do not follow" in cache.refusal(tmp_path)


def test_a_dose_grid(cache, tmp_path):
    data = noise((4, 6, 7), "u4")
    place = {"ImagePositionPatient": [1, 2, 3], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    grid = {
        "GridFrameOffsetVector": [0, -2, -4, -6],
        "DoseGridScaling": 0.5,
        "RescaleSlope": 1,
        "PixelSpacing": [1, 1],
    }
    path = write_image(tmp_path / "v.dcm", data, SOPClassUID=uid.RTDoseStorage, **place, **grid)
    cache.check(data[::-1], path)
    info = cache.info(path)
    assert (info["transform"][0], info["value_scale"]) == ([2, 0, 0, -3], 0.5)


def test_a_slice_that_arrives_later_is_seen(cache, tmp_path):
    first = write_series(tmp_path / "v", DATA[:1])[0]
    cache.check(DATA[:1], first)
    write_series(tmp_path / "v", DATA[1:2], stem="next", ImagePositionPatient=[-10, 20, 7])
    cache.check(DATA[:2], first)


def test_files_without_a_preamble(cache, tmp_path):
    for path in write_series(tmp_path, DATA, syntax=uid.ImplicitVRLittleEndian):
        image = pydicom.dcmread(path)
        image.preamble, image.file_meta = None, pydicom.FileMetaDataset()
        image.save_as(path, implicit_vr=True)
    cache.check(DATA, path)


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_a_last_slice_that_is_cut_short_anywhere_is_an_error_that_names_no_patient(cache, tmp_path, syntax):
    last = write_series(tmp_path, DATA[:3], syntax=syntax)[-1]
    whole = last.read_bytes()
    for length in (0, 100, 140, 200, 260, 333, 401, 470, 555, 650, len(whole) // 2 + 300, len(whole) - 20):
        last.write_bytes(whole[:length])
        message = cache.refusal(tmp_path)
        assert last.name in message and "Secret" not in message + cache.log()


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
def test_a_frame_that_is_short_or_of_another_shape_fails_alone(cache, tmp_path, syntax):
    paths = write_series(tmp_path, DATA, syntax=syntax)
    image = pydicom.dcmread(paths[2])
    stream = next(pydicom.encaps.generate_frames(image.PixelData, number_of_frames=1))
    other = pydicom.dcmread(write_image(tmp_path / ".other", noise((1, 40, 50), "i2"), syntax)).PixelData
    for image.PixelData in (pydicom.encaps.encapsulate([stream[: len(stream) // 2]]), other):
        image.save_as(paths[2])
        assert f"The file is {paths[2]}" in cache.refusal(tmp_path)
        assert "slice 2" in cache.log() and str(paths[2]) not in cache.log()
        cache.check(DATA[3:], tmp_path, "--region", "3:,:,:")


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "MOSAIC"]}, "dcm2niix"),
        ({"HighBit": 9}, "HighBit"),
        ({"Rows": 19}, "bytes"),
    ],
)
def test_what_would_be_misread_is_refused(cache, tmp_path, attributes, words):
    write_series(tmp_path, DATA, **attributes)
    assert words in cache.refusal(tmp_path)


def test_nothing_of_the_patient_is_shown_or_kept(tmp_path):
    write_series(tmp_path / "v", noise((40, 70, 70)))
    with daemon(tmp_path) as cache:
        said = cache.output("info", tmp_path / "v") + cache.output("preload", tmp_path / "v", "--levels")
        said += cache.output("stats", "--json") + cache.log()
    kept = [path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert kept and not any(b"Secret" in each for each in [said.encode(), *kept])


def test_diffusion_images_are_grouped_by_their_gradients_whatever_their_numbers(cache, tmp_path):
    for n, (b, gradient) in enumerate([(0, [0, 0, 0]), (1000, [0, 1, 0]), (1000, [1, 0, 0])]):
        diffusion = {"DiffusionBValue": b, "DiffusionGradientOrientation": gradient}
        write_series(
            tmp_path,
            DATA + n,
            stem=f"n{n}_",
            each=lambda z, n=n: {"InstanceNumber": 3 * z + (n + z) % 3},
            **diffusion,
        )
    for n in range(3):
        cache.check(DATA + n, tmp_path, "--time", n)


def test_the_dimension_indices_of_an_enhanced_file_order_its_time_points(cache, tmp_path):
    data = noise((2, 3, 8, 8))
    order = [(0, 0), (1, 1), (0, 2), (1, 0), (0, 1), (1, 2)]
    image = pydicom.dcmread(write_enhanced(tmp_path / "v.dcm", data, order))
    for groups, (t, z) in zip(image.PerFrameFunctionalGroupsSequence, order, strict=True):
        groups.FrameContentSequence = [item(DimensionIndexValues=[z + 1, t + 1])]
    image.save_as(tmp_path / "v.dcm")
    cache.check(data[0], tmp_path / "v.dcm")


def test_a_file_opens_its_whole_series_through_links_and_with_a_tiff_preamble(cache, tmp_path):
    drifting = write_series(
        tmp_path / "store", DATA, each=lambda z: {"ImageOrientationPatient": [1, z / 1e4, 0, 0, 1, 0]}
    )
    (tmp_path / "view").mkdir()
    for path in drifting:
        path.write_bytes(b"II*\0" + path.read_bytes()[4:])
        (tmp_path / "store" / f"of-{path.name}").mkdir()
        (tmp_path / "view" / path.name).symlink_to(path.rename(tmp_path / "store" / f"of-{path.name}" / "x"))
    cache.check(DATA, tmp_path / "view" / drifting[0].name)


def test_other_objects_and_pictures_do_not_get_in_the_way(cache, tmp_path):
    paths = write_series(tmp_path / "DICOM", DATA)
    for kind in (uid.SpatialRegistrationStorage, uid.RTDoseStorage):
        other = item(SOPClassUID=kind, SOPInstanceUID="1.5", SeriesInstanceUID="1.2.9")
        other.save_as(tmp_path / f"DICOM/{kind}.dcm", enforce_file_format=True, implicit_vr=True)
    cut = write_series(tmp_path / "DICOM", DATA[:1], stem="cut", SeriesInstanceUID="1.2.8")[0]
    cut.write_bytes(cut.read_bytes()[: -DATA[0].nbytes - 30])
    for picture in [tmp_path / "logo.png", *(path.with_suffix(".png") for path in paths)]:
        imagecodecs.imwrite(picture, noise((5, 5), "u1"))
    for name in (tmp_path / "DICOM", paths[0], tmp_path):
        cache.check(DATA, name)


def test_bytes_that_are_stored_as_big_endian_words(cache, tmp_path):
    data = noise((3, 3, 5), "u1")
    image = pydicom.dcmread(write_image(tmp_path / "v.dcm", data, uid.ExplicitVRBigEndian))
    image.add_new("PixelData", "OW", np.frombuffer(data.tobytes() + b"\0", "u2").byteswap().tobytes())
    image.save_as(tmp_path / "v.dcm")
    cache.check(data, tmp_path / "v.dcm")


def test_the_frames_of_a_film_and_images_at_one_position_are_time_points(cache, tmp_path):
    place = {"ImagePositionPatient": [0, 0, 0], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    film = {"Modality": "US", "FrameIncrementPointer": 0x00181063, "SpacingBetweenSlices": 1}
    cache.check(DATA[4:5], write_image(tmp_path / "v.dcm", DATA, **place, **film), "--time", 4)
    write_series(tmp_path / "v", DATA, each=lambda z: {"InstanceNumber": z}, **place)
    assert cache.info(tmp_path / "v")["time_points"] == 7
    cache.check(DATA, tmp_path / "v", "--axes", "zyx")


def test_frames_that_a_damaged_header_claims_take_no_memory(cache, tmp_path):
    assert "too short for" in cache.refusal(write_image(tmp_path / "v.dcm", DATA, NumberOfFrames=1 << 20))


@pytest.mark.skipif(
    "ASAN_OPTIONS" in os.environ, reason="the sanitizer ends a process whose allocation fails"
)
def test_a_length_that_cannot_be_allocated_fails_its_file_by_name(cache, tmp_path):
    path = write_series(tmp_path / "v", DATA, syntax=uid.ImplicitVRLittleEndian)[0]
    path.write_bytes(path.read_bytes().replace(b"\x20\0\x13\0\x02\0\0\0", b"\x20\0\x13\0\x02\0\0\xf0"))
    assert path.name in cache.refusal(tmp_path / "v")


def test_two_slices_that_claim_half_their_distance_have_lost_one(cache, tmp_path):
    write_series(tmp_path / "lost", DATA[:3], SpacingBetweenSlices=2.5)[1].unlink()
    assert "a slice is missing" in cache.refusal(tmp_path / "lost")
    write_series(tmp_path / "thin", DATA[:2], SliceThickness=1.25)
    cache.check(DATA[:2], tmp_path / "thin")


@pytest.mark.parametrize("lost", [(1, 3), (0, 4), (4, 2), (0, 1)])
def test_a_cine_series_that_has_lost_another_phase_at_each_position(cache, tmp_path, lost):
    phases = [
        write_series(
            tmp_path, DATA[t : t + 2], stem=f"t{t}_", each=lambda z, t=t: {"TriggerTime": t * (40 + 7 * z)}
        )
        for t in range(5)
    ]
    cache.check(DATA[3:5], tmp_path, "--time", 3)
    for z, t in enumerate(lost):
        phases[t][z].unlink()
    assert "images are missing" in cache.refusal(tmp_path)
