"""Sliding-window inference against MONAI's. It runs in the Python that has PyTorch."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from conftest import daemon, eventually, noise
from python.support import daemon_of, opened

import brickcache

torch = pytest.importorskip("torch")
monai = pytest.importorskip("monai")
zarr = pytest.importorskip("zarr")
nibabel = pytest.importorskip("nibabel")

WINDOW = (16, 20, 24)


def network(channels=1, seed=0):
    """Its result depends on where the window lies, and on its mode."""
    torch.manual_seed(seed)
    torch.backends.cudnn.allow_tf32 = False
    layers = torch.nn.Conv3d(channels, 3, 3, padding=1), torch.nn.InstanceNorm3d(3), torch.nn.Dropout()
    return torch.nn.Sequential(*layers)


def by_monai(data, overlap=0.25, blend="gaussian"):
    with torch.no_grad():
        inputs, model = torch.from_numpy(data.astype("f4"))[None], network(len(data)).eval()
        return monai.inferers.sliding_window_inference(inputs, WINDOW, 4, model, overlap, blend)[0].numpy()


def assert_written(path, expected):
    np.testing.assert_allclose(zarr.open_group(path, mode="r")["0"][...], expected, rtol=0, atol=2e-4)
    assert [each.name for each in path.parent.glob(f"{path.name}*")] == [path.name]


def saved(cache, path, data):
    np.save(path, data)
    return brickcache.open_image(path, axes="czyx", daemon=daemon_of(cache))


@pytest.mark.parametrize(
    ("shape", "options", "layout"),
    [
        ((2, 50, 61, 70), {}, {}),
        ((1, 50, 61, 70), {"overlap": 0.5}, {"chunk": (7, 16, 32), "memory": "300K", "batch_size": 3}),
        ((1, 11, 20, 49), {"overlap": 0, "blend": "constant"}, {"chunk": 4}),
        ((1, 70, 1, 23), {"overlap": 0.9}, {"chunk": (40, 1, 9), "memory": 1}),
    ],
)
def test_the_result_is_monais_however_it_is_cut(cache, tmp_path, shape, options, layout):
    data, model = noise(shape), network(shape[0])
    brickcache.predict(
        saved(cache, tmp_path / "v.npy", data), model, tmp_path / "out", WINDOW, **options, **layout
    )
    assert_written(tmp_path / "out", by_monai(data, **options))
    assert model.training


def test_labels_of_a_scaled_and_turned_scan_lie_where_it_does(cache, tmp_path):
    affine = np.array([[0, -1.5, 0.1, 10], [2, 0, 0, -20], [0, 0.2, 3, 30], [0, 0, 0, 1]])
    scan = nibabel.Nifti1Image(np.random.default_rng(0).normal(5, 9, (30, 33, 9)), affine, dtype="i2")
    scan.header.set_xyzt_units("mm")
    nibabel.save(scan, tmp_path / "v.nii.gz")
    volume = opened(cache, tmp_path / "v.nii.gz")
    path = brickcache.predict(
        volume, network(), tmp_path / "out", WINDOW, finish=lambda s: s.argmax(0, keepdim=True).byte()
    )
    labels = opened(cache, path)
    assert (labels.dtype, labels.world, labels.spacing_unit) == (np.uint8, "RAS", volume.spacing_unit)
    np.testing.assert_allclose(labels.affine, volume.affine)
    assert np.mean(labels[...] == by_monai(volume.real[...][None]).argmax(0)) > 0.999


def test_the_model_sees_the_fill_for_what_is_missing(cache, tmp_path):
    data = np.array([[[[1, np.nan, 3]]]], "f4")
    seen = []
    image = saved(cache, tmp_path / "v.npy", data)
    brickcache.predict(
        image,
        lambda batch: seen.append(batch.flatten().tolist()) or batch,
        tmp_path / "out",
        (1, 1, 6),
        fill=-9,
    )
    assert seen[-1] == [-9, 1, -9, 3, -9, -9]


def test_a_run_that_was_cut_short_is_taken_up_but_only_by_the_same_call(cache, tmp_path):
    data, reports = noise((1, 90, 40, 40)), []
    image = saved(cache, tmp_path / "v.npy", data)

    def run(model=None, progress=False, **options):
        brickcache.predict(
            image, model or network(), tmp_path / "out", WINDOW, chunk=16, progress=progress, **options
        )

    def stop_halfway(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(progress=stop_halfway)
    assert not (tmp_path / "out").exists()
    for options, other in [
        ({"model": network(seed=1)}, "model"),
        ({"overlap": 0.5}, "overlap"),
        ({"finish": abs}, "finish"),
        ({"finish": lambda scores: scores.clamp(max=5e4)}, "finish"),
    ]:
        with pytest.raises(brickcache.RequestError, match=f"another {other}"):
            run(**options)
    (tmp_path / "out.partial/0/c/2/2/1/1").write_bytes(b"")
    run(progress=lambda done, _: reports.append(done))
    assert (reports[0], reports[-1]) == (32 * 40 * 40, data.size)
    assert_written(tmp_path / "out", by_monai(data))
    with pytest.raises(FileExistsError):
        run()


def test_another_threshold_is_noticed_though_most_of_the_volume_is_empty(cache, tmp_path):
    data = noise((1, 96, 30, 30))
    data[:, 16:] = 0
    image = saved(cache, tmp_path / "v.npy", data)

    def run(threshold):
        options = {
            "chunk": 16,
            "normalize": np.array([0, 120], "i1"),
            "progress": lambda done, total: done < total / 2 or 1 / 0,
        }
        brickcache.predict(
            image, lambda batch: batch, tmp_path / "out", WINDOW, finish=lambda s: s > threshold, **options
        )

    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            run(0.11)
    with pytest.raises(brickcache.RequestError, match="another finish"):
        run(0.1101)


def test_a_function_that_now_gives_another_quiet_channel_is_noticed(cache, tmp_path):
    image = saved(cache, tmp_path / "v.npy", noise((1, 96, 30, 30)))

    def run(constant):
        def model(batch):
            return torch.cat([batch, torch.full_like(batch, constant)], 1)

        brickcache.predict(
            image,
            model,
            tmp_path / "out",
            WINDOW,
            chunk=16,
            progress=lambda done, total: done < total / 2 or 1 / 0,
        )

    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            run(0)
    with pytest.raises(brickcache.RequestError, match="another model"):
        run(1)


def test_a_source_that_changes_meanwhile_gives_no_result(cache, tmp_path):
    image = saved(cache, tmp_path / "v.npy", noise((1, 20, 20, 30)))

    def change(done, _total):
        if done == 0:
            np.save(tmp_path / "v.npy", noise((1, 20, 20, 30), seed=1))

    with pytest.raises(brickcache.ChangedError):
        brickcache.predict(image, network(), tmp_path / "out", WINDOW, progress=change)
    with pytest.raises(brickcache.RequestError, match="another source"):
        brickcache.predict(
            saved(cache, tmp_path / "v.npy", noise((1, 20, 20, 30))), network(), tmp_path / "out", WINDOW
        )


def test_wrong_calls_write_nothing(cache, tmp_path):
    volume = saved(cache, tmp_path / "v.npy", noise((1, 20, 20, 30))).volume()
    for source, model, options, words in [
        (volume, torch.nn.MaxPool3d(2), {}, r"shape \(1, channels, 16, 20, 24\)"),
        (volume, network(), {"finish": lambda scores: scores.argmax(0)}, "finish must"),
        (volume, network(), {"overlap": 1}, "overlap"),
        (volume, network(), {"normalize": (0, 100), "fill": -1}, "clips"),
        (
            [volume, saved(cache, tmp_path / "w.npy", noise((1, 20, 20, 31))).volume()],
            network(2),
            {},
            "one shape",
        ),
    ]:
        with pytest.raises(brickcache.RequestError, match=words):
            brickcache.predict(source, model, tmp_path / "out", WINDOW, **options)
    assert not list(tmp_path.glob("out*"))


def test_on_two_workers_with_a_daemon_each_of_which_one_is_killed(cache, tmp_path):
    distributed = pytest.importorskip("distributed")
    data, model = noise((1, 130, 90, 100)), network().eval()
    image = saved(cache, tmp_path / "v.npy", data)
    for name in "ab":
        (tmp_path / name).mkdir()

    def slow_model(batch):
        time.sleep(0.05)
        return model.to(batch.device)(batch)

    def start_worker(own):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        options = [
            "--no-nanny",
            "--no-dashboard",
            "--nthreads",
            "1",
            "--host",
            "127.0.0.1",
            "--local-directory",
            own.folder,
        ]
        variables = {"BRICKCACHE_SOCKET": str(own.folder / "socket"), "OMP_NUM_THREADS": "1"}
        return subprocess.Popen([*command, *options], env=os.environ | variables, stderr=subprocess.DEVNULL)

    def kill_midway(done, total):
        if done > total / 4 and workers[0].poll() is None and first.stats()["tiles"]["misses"] > 0:
            workers[0].send_signal(signal.SIGKILL)
            reports.append(done / total)

    with (
        daemon(tmp_path / "a") as first,
        daemon(tmp_path / "b") as second,
        distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster,
        distributed.Client(cluster) as client,
    ):
        workers, reports = [start_worker(first), start_worker(second)], []
        try:
            eventually(lambda: len(client.nthreads()) == 2)
            brickcache.predict(
                image, slow_model, tmp_path / "out", WINDOW, chunk=16, client=client, progress=kill_midway
            )
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
        assert reports[0] < 0.8
        assert second.stats()["tiles"]["misses"] > 0
    assert_written(tmp_path / "out", by_monai(data))
