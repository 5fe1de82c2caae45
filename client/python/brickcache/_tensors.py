"""Memory that goes to other libraries through DLPack."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native

_CPU, _CUDA = 1, 2
_LEGACY_STREAM, _NO_ORDERING = 1, -1


class _Tensor:
    def __init__(
        self,
        memory: _native.Array | _native.Brick,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        gpu: int | None,
    ) -> None:
        self._memory, self._shape, self._dtype, self._gpu = memory, shape, dtype, gpu

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    def numpy(self) -> NDArray[Any]:
        """A copy in host memory."""
        out = np.empty(self.shape, self.dtype)
        self._memory.copy_to_host(out)
        return out

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self._gpu is not None:
            raise TypeError("it is on a GPU: use from_dlpack of PyTorch or CuPy, or .numpy() for a copy")
        return np.array(np.from_dlpack(self), dtype, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_CPU, 0) if self._gpu is None else (_CUDA, self._gpu)

    def __dlpack__(
        self,
        *,
        stream: int | Any | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        target = self.__dlpack_device__() if dl_device is None else (int(dl_device[0]), dl_device[1])
        if target[0] == _CPU and (copy or (copy is None and self._gpu is not None)):
            capsule = self.numpy().__dlpack__(max_version=max_version)
            _native.mark_copied(capsule)
            return capsule
        # A brick is in its slot before it is granted.
        if isinstance(self._memory, _native.Array) and stream != _NO_ORDERING:
            self._memory.precede(stream or _LEGACY_STREAM)
        gpu = -1 if self._gpu is None else self._gpu
        tensor = self._memory.tensor(self.shape, self.dtype.kind, self.dtype.itemsize, gpu)
        return tensor.__dlpack__(max_version=max_version, dl_device=target, copy=copy)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} stays in its process: pickle the volume, or .numpy()")

    def __repr__(self) -> str:
        device = "host" if self._gpu is None else f"cuda:{self._gpu}"
        return f"<brickcache.{type(self).__name__} {self.shape} {self.dtype} on {device}>"


class GpuArray(_Tensor):
    """A dense array in GPU memory that is yours to write. `torch.from_dlpack` and `cupy.from_dlpack` take it."""


class Brick(_Tensor):
    """A slot of the shared pool, read-only, with its ghost layer. It is leased while this or any tensor of it lives."""

    def __init__(self, memory: _native.Brick, edge: int, dtype: np.dtype[Any], gpu: int | None) -> None:
        super().__init__(memory, (edge,) * 3, dtype, gpu)
        self.origin: tuple[int, int, int] = memory.origin()
        """Where its first voxel, which is in the ghost layer, lies in the level."""
        self.zero: bool = memory.zero()
        """True if the daemon knows it to be all zero. Such a brick costs no quota."""
