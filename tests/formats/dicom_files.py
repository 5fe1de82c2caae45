"""DICOM files, written by pydicom."""

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate

PATIENT = "Secret^Patient"
ENCODERS = {
    uid.JPEGLosslessSV1: lambda plane, bits: imagecodecs.jpeg8_encode(
        plane, lossless=True, bitspersample=bits
    ),
    uid.JPEGLSLossless: lambda plane, bits: imagecodecs.jpegls_encode(plane),
    uid.JPEG2000Lossless: lambda plane, bits: imagecodecs.jpeg2k_encode(
        plane, codecformat="j2k", reversible=True
    ),
    uid.JPEGBaseline8Bit: lambda plane, bits: imagecodecs.jpeg8_encode(plane, 90),
}


def item(**attributes):
    made = pydicom.Dataset()
    made.update(attributes)
    return made


def write_image(path, frames, syntax=uid.ExplicitVRLittleEndian, fragments=1, **attributes):
    """`frames` is z, y, x and perhaps three samples. An attribute that is None is left out."""
    bits = 8 * frames.itemsize
    image = item(
        PatientName=PATIENT,
        SeriesDescription=PATIENT,
        SOPClassUID=uid.CTImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        SeriesInstanceUID="1.2.3",
        SeriesNumber=1,
        Modality="CT",
        Rows=frames.shape[1],
        Columns=frames.shape[2],
        SamplesPerPixel=3 if frames.ndim == 4 else 1,
        PhotometricInterpretation="RGB" if frames.ndim == 4 else "MONOCHROME2",
        BitsAllocated=bits,
        BitsStored=bits,
        HighBit=attributes.get("BitsStored", bits) - 1,
        PixelRepresentation=int(frames.dtype.kind == "i"),
        **({"NumberOfFrames": len(frames)} if len(frames) > 1 else {}),
        **({"PlanarConfiguration": 0} if frames.ndim == 4 else {}),
    )
    image.update({name: value for name, value in attributes.items() if value is not None})
    image.file_meta = pydicom.FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian if syntax == uid.RLELossless else syntax
    stored = np.moveaxis(frames, 3, 1) if image.get("PlanarConfiguration") else frames
    order = ">" if syntax == uid.ExplicitVRBigEndian else "<"
    image.add_new(
        "PixelData", "OB" if bits == 8 else "OW", stored.astype(frames.dtype.newbyteorder(order)).tobytes()
    )
    if syntax == uid.RLELossless:
        image.compress(syntax, encoding_plugin="pydicom")
    elif syntax in ENCODERS:
        planes = frames if syntax == uid.JPEG2000Lossless else frames.view(f"u{frames.itemsize}")
        streams = [bytes(ENCODERS[syntax](plane, bits)) for plane in planes]
        image.add_new("PixelData", "OB", encapsulate(streams, fragments, has_bot=False))
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save_as(path, enforce_file_format=True)
    return path


def write_series(folder, data, step=(0, 0, 2.5), each=lambda z: {}, stem="im", **attributes):
    """Names and instance numbers do not follow the positions."""
    paths = []
    for z, number in enumerate(np.random.default_rng(1).permutation(len(data))):
        usual = {
            "ImagePositionPatient": [
                round(at, 3) for at in np.array([-10, 20, 5]) + z * np.array(step, float)
            ],
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "PixelSpacing": [0.5, 0.75],
            "InstanceNumber": int(number) + 1,
        }
        paths.append(write_image(folder / f"{stem}{number}", data[z : z + 1], **usual | attributes | each(z)))
    return paths


def write_enhanced(path, data, order, **options):
    """`data` is t, z, y and x, and `order` has the time point and slice of each frame."""
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[1, 2, 3 * int(z)])],
            FrameContentSequence=[item(TemporalPositionIndex=int(t) + 1, StackID="1")],
        )
        for t, z in order
    ]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[item(PixelSpacing=[0.5, 0.75])],
        PixelValueTransformationSequence=[item(RescaleSlope=2, RescaleIntercept=-7)],
    )
    return write_image(
        path,
        np.array([data[t, z] for t, z in order]),
        SOPClassUID=uid.EnhancedCTImageStorage,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
        **options,
    )
