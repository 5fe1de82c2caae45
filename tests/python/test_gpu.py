"""PyTorch and CuPy on the daemon's GPU."""

import gc
import time

import numpy as np
import pytest
from conftest import eventually
from python.support import needs_gpu, opened, padded, write

pytestmark = needs_gpu
SLOW = 1_000_000_000  # Cycles: about half a second.


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def pair(cache, tmp_path):
    data = write(tmp_path / "v.h5", (130, 140, 150), "i2")
    return opened(cache, tmp_path / "v.h5"), data


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"])
def test_both_see_the_right_voxels(cache, tmp_path, torch, cupy, dtype):
    data = write(tmp_path / "v.h5", dtype=dtype)
    volume = opened(cache, tmp_path / "v.h5")
    corners = np.random.default_rng(0).integers(-30, 60, (200, 3))
    cases = [
        (volume.gpu[::-2, 7, None, 3:], data[::-2, 7, None, 3:]),
        (volume.gpu[1, 2, 3], data[1, 2, 3]),
        (volume.gpu[5:5], data[5:5]),
        (volume.gpu.patches(corners, 33), np.stack([padded(data, corner, [33] * 3) for corner in corners])),
        (volume.brick(1, 0, 2), padded(data, (31, -1, 63), [34] * 3)),
    ]
    for array, expected in cases:
        assert torch.from_dlpack(array).is_cuda
        np.testing.assert_array_equal(torch.from_dlpack(array).cpu().numpy(), expected, strict=True)
        np.testing.assert_array_equal(cupy.from_dlpack(array).get(), expected, strict=True)
        np.testing.assert_array_equal(np.from_dlpack(array, device="cpu"), expected, strict=True)


def test_an_array_is_the_callers_to_write(pair, torch):
    volume, data = pair
    array = volume.gpu[:40]
    torch.from_dlpack(array).fill_(7)
    assert (array.numpy() == 7).all()
    np.testing.assert_array_equal(volume.gpu[:40].numpy(), data[:40])


def test_a_brick_lies_in_the_pool_and_is_leased_until_its_tensors_kernels_have_run(cache, pair, torch, cupy):
    volume, data = pair
    pool = torch.from_dlpack(volume.brick(99, 99, 99)).data_ptr()  # The zero slot comes first.
    tensor = torch.from_dlpack(volume.brick(1, 2, 3))
    assert pool < tensor.data_ptr() < pool + cache.stats()["gpu"]["budget_bytes"]
    assert cupy.from_dlpack(volume.brick(1, 2, 3)).data.ptr == tensor.data_ptr()
    gc.collect()
    eventually(lambda: cache.stats()["leases"] == 1)
    copy, stream = tensor.clone().zero_(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(4 * SLOW)
        copy.copy_(tensor)
    del tensor
    assert cache.stats()["leases"] == 1 and not stream.query(), "dropping it neither waits nor releases"
    stream.synchronize()
    np.testing.assert_array_equal(copy.cpu(), padded(data, (31, 63, 95), [34] * 3))
    eventually(lambda: cache.stats()["leases"] == 0)


def test_an_arrays_memory_is_not_reused_under_a_kernel_of_any_stream(pair, torch):
    volume, data = pair
    tensor = torch.from_dlpack(volume.gpu[:64])
    copy, stream = tensor.clone().zero_(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(2 * SLOW)
        copy.copy_(tensor)
    del tensor
    others = [volume.gpu[64:128] for _ in range(20)]
    assert not stream.query() and len(others) == 20
    stream.synchronize()
    np.testing.assert_array_equal(copy.cpu(), data[:64])


@pytest.mark.parametrize("own_stream", [False, True])
def test_the_consumers_stream_waits_for_an_array_that_is_still_being_filled(
    cache, tmp_path, torch, own_stream
):
    """Thousands of copies of eight bricks are granted at once, and take the GPU milliseconds."""
    data = write(tmp_path / "v.h5", (64, 64, 64), "i8")
    volume = opened(cache, tmp_path / "v.h5")
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else torch.cuda.default_stream()):
        for first in range(5):
            last = torch.from_dlpack(volume.gpu.patches([(first, 0, 0)] * 3000, (59, 64, 64)))[0].clone()
            np.testing.assert_array_equal(last.cpu(), data[first : first + 59])


def test_a_graph_can_be_captured_while_leases_wait_for_their_kernels(pair, torch):
    held = torch.from_dlpack(pair[0].brick(0, 0, 0))
    counter, graph, stream = (
        torch.zeros(1, device="cuda").add_(1),
        torch.cuda.CUDAGraph(),
        torch.cuda.Stream(),
    )
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW)
    del held
    with torch.cuda.stream(stream):
        graph.capture_begin()
        counter.add_(1)
        time.sleep(0.1)
        graph.capture_end()
    graph.replay()
    assert counter.item() == 2


@pytest.mark.parametrize("read_ahead", [True, False])
def test_a_loop_that_never_waits_for_the_gpu_holds_little_of_its_memory(cache, tmp_path, torch, read_ahead):
    data = write(tmp_path / "v.h5", (100, 100, 100), "i2")
    gpu = opened(cache, tmp_path / "v.h5").gpu
    corners = np.random.default_rng(0).integers(0, 5, (200, 64, 3))
    sums = torch.zeros(len(corners), dtype=torch.int64, device="cuda")
    sums[0] = torch.from_dlpack(gpu[:1]).sum()
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    at_first = least = torch.cuda.mem_get_info()[0]
    batches = gpu.batches(corners, 96) if read_ahead else (gpu.patches(each, 96) for each in corners)
    for step, batch in enumerate(map(torch.from_dlpack, batches)):
        torch.cuda._sleep(SLOW // 50)
        sums[step] = batch[-1].sum()
        least = min(least, torch.cuda.mem_get_info()[0])
    print(f"held {(at_first - least) / 2**30:.2f} GiB")
    assert at_first - least < 1.5 * 2**30
    assert sums.tolist() == [padded(data, each[-1], [96] * 3).sum() for each in corners]
