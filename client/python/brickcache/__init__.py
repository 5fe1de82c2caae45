"""Volumes far larger than memory, from one GPU cache that all of your processes share.

volume = brickcache.open("scan.h5")
volume[100, ::2, -64:]                                  # a NumPy array
torch.from_dlpack(volume.gpu.patches(corners, 96))      # many patches in one GPU array
"""

# First, so that a conda environment's libstdc++ is loaded rather than the system's, which PyTorch may find too old.
import numpy as _numpy  # noqa: F401

from ._connection import disconnect
from ._daemon import Daemon
from ._errors import (
    ChangedError,
    DeviceError,
    DisconnectedError,
    Error,
    LimitError,
    NotFoundError,
    RequestError,
    TimedOutError,
    UnreadableError,
)
from ._gpu_reader import GpuReader
from ._image import Image
from ._mixing import gpu_patches, patches
from ._native import version as __version__
from ._opening import arrays, open, open_image, stats
from ._tensors import Brick, GpuArray
from ._training.augment import Augment
from ._training.prediction import predict
from ._training.sampler import Sampler
from ._volume import Volume

__all__ = [
    "Augment",
    "Brick",
    "ChangedError",
    "Daemon",
    "DeviceError",
    "DisconnectedError",
    "Error",
    "GpuArray",
    "GpuReader",
    "Image",
    "LimitError",
    "NotFoundError",
    "RequestError",
    "Sampler",
    "TimedOutError",
    "UnreadableError",
    "Volume",
    "__version__",
    "arrays",
    "disconnect",
    "gpu_patches",
    "open",
    "open_image",
    "patches",
    "predict",
    "stats",
]
