"""Threads, forks, signals, Dask and DataLoader workers."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from conftest import daemon, eventually
from python.support import EXAMPLES, ON_GPU, opened, run, torch_python, write


@pytest.fixture
def data(tmp_path):
    return write(tmp_path / "v.h5", (100, 130, 150))


def test_a_call_that_waits_lets_other_threads_run_and_obeys_ctrl_c(cache, tmp_path, data):
    volume = opened(cache, tmp_path / "v.h5")
    calls = [lambda: volume[...], lambda: volume.brick(0, 0, 0), lambda: opened(cache, tmp_path / "v.h5")]

    def interrupt(call):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        call()

    cache.process.send_signal(signal.SIGSTOP)
    try:
        for call in calls:
            with pytest.raises(KeyboardInterrupt):
                interrupt(call)
    finally:
        cache.process.send_signal(signal.SIGCONT)
    np.testing.assert_array_equal(volume, data)
    eventually(lambda: cache.stats()["leases"] == 0)


def test_children_forked_while_threads_read_make_their_own_connections(cache, tmp_path, data):
    script = """
        import os, sys, threading, h5py, brickcache
        volume, data = brickcache.open(sys.argv[1]), h5py.File(sys.argv[1])["v"][...]
        brick = volume.brick(0, 0, 0)
        def read():
            while not done:
                assert (volume[::3] == data[::3]).all()
        done, thread = False, threading.Thread(target=read)
        thread.start()
        for i in range(10):
            if os.fork() == 0:
                del brick
                sys.exit(0 if (volume[i] == data[i]).all() else 1)
            assert os.wait()[1] == 0
        done = True
        thread.join()
        print(brickcache.stats()["leases"], (brick.numpy()[1:, 1:, 1:] == data[:33, :33, :33]).all())
    """
    assert run(cache, "-c", script, tmp_path / "v.h5") == "1 True\n"


def test_python_ends_cleanly_while_background_threads_read(cache, tmp_path, data):
    script = """
        import sys, threading, time, brickcache
        volume = brickcache.open(sys.argv[1])
        def read():
            while True:
                volume[...]
        for _ in range(3):
            threading.Thread(target=read, daemon=True).start()
        time.sleep(0.2)
        print("done")
    """
    assert run(cache, "-c", script, tmp_path / "v.h5") == "done\n"


def test_an_orphan_does_not_keep_its_parents_leases(cache, tmp_path, data):
    script = "import os, sys, brickcache\nheld = brickcache.open(sys.argv[1]).brick(0, 0, 0)\n"
    script += "brickcache.disconnect()\nos._exit(0) if os.fork() else sys.stdin.read()"
    environment = {**os.environ, "BRICKCACHE_SOCKET": str(cache.folder / "socket")}
    command = [sys.executable, "-B", "-c", script, tmp_path / "v.h5"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as parent:
        assert parent.wait() == 0
        eventually(lambda: cache.stats()["leases"] == 0)


def test_numpy_arrays_come_from_a_gpu_without_cuda_in_the_caller(tmp_path, data):
    """Without a GPU, the daemon gets the stand-in driver. Its memory is too small for staging, which needs kernels."""
    stand_ins = Path(shutil.which("brickcached")).parents[1] / "stand-ins"
    if not ON_GPU and not (stand_ins / "libcuda.so.1").exists():
        pytest.skip("this build has no cuda back end")
    variables = {} if ON_GPU else {"LD_LIBRARY_PATH": str(stand_ins)}
    script = """
        import sys, pathlib, h5py, brickcache
        volume, data = brickcache.open(sys.argv[1]), h5py.File(sys.argv[1])["v"][...]
        assert volume.daemon.device.startswith("GPU-")
        for key in (..., (slice(None, None, -3), 7), (slice(5, 90, 2), slice(None, None, 5), slice(None, None, -1))):
            assert (volume[key] == data[key]).all()
        print("libcuda" in pathlib.Path("/proc/self/maps").read_text())
    """
    with daemon(tmp_path, device="cuda", gpu_memory="8M", **variables) as on_gpu:
        assert run(on_gpu, "-c", script, tmp_path / "v.h5") == "False\n"


def test_dask_with_threads(cache, tmp_path, data):
    volume = opened(cache, tmp_path / "v.h5")
    lazy = da.from_array(volume, chunks=40)
    assert (
        lazy.name == da.from_array(volume, chunks=40).name != da.from_array(volume.levels[1], chunks=40).name
    )
    np.testing.assert_array_equal(lazy.max(axis=1), data.max(axis=1))
    np.testing.assert_array_equal(lazy[[3, 77, 5], ::-2], data[[3, 77, 5], ::-2])
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(volume.__getitem__, range(100))), data)


def test_the_dask_example_on_a_local_cluster(cache, tmp_path, data):
    counts, _ = np.histogram(data, 8, (float(data.min()), float(data.max())))
    expected = f"from {data.min()} to {data.max()}, mean {data.mean():.4f}\n{counts.tolist()}\n"
    assert run(cache, EXAMPLES / "dask_histogram.py", tmp_path / "v.h5") == expected


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_dataloader_workers_give_the_right_planes(cache, tmp_path, data, method):
    script = """
        import sys, brickcache, numpy, torch
        volume = brickcache.open(sys.argv[1])
        volume[0]
        loader = torch.utils.data.DataLoader(volume, batch_size=7, num_workers=2, multiprocessing_context=sys.argv[2])
        numpy.save(sys.argv[3], torch.cat(list(loader)).numpy())
    """
    run(cache, "-c", script, tmp_path / "v.h5", method, tmp_path / "out.npy", python=torch_python())
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), data)


def test_the_pytorch_example_learns(cache, tmp_path, data):
    lines = run(
        cache, EXAMPLES / "train_on_patches.py", tmp_path / "v.h5", 40, python=torch_python()
    ).splitlines()
    assert len(lines) == 40 and ("cuda" if ON_GPU else "cpu") in lines[0]
    assert float(lines[-1].split()[-1]) < float(lines[0].split()[-1]) / 2
