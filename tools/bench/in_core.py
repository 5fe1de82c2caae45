"""Times how a training job is fed, beside the same data held whole in PyTorch tensors, and beside MONAI.

`brickcache bench` carries this file and runs it.
"""

import itertools
import json
import math
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import monai
import nibabel
import numpy as np
import torch
from daemons import new_daemon
from numpy.typing import NDArray

import brickcache

SCAN, KINDS_OF_SCAN = (155, 240, 240), 4
SIDE, TURNED_SIDE, DEGREES = 96, 128, 30

Case = dict[str, Path]
Rates = dict[str, list[float]]


def scan_and_label(seed: int) -> dict[str, NDArray[Any]]:
    """Noise inside a head, and a bright ball that is labelled."""
    z, y, x = np.ix_(*(np.linspace(-1, 1, length, dtype=np.float32) for length in SCAN))
    label = (z - 0.1 * seed) ** 2 + y**2 + (x + 0.2) ** 2 < 0.04
    head = (z / 0.9) ** 2 + (y / 0.72) ** 2 + (x / 0.58) ** 2 < 1
    image = np.random.default_rng(seed).integers(400, 528, SCAN, np.int16) * head * (1 + label)
    return {"image": image.astype(np.int16), "label": label.astype(np.uint8)}


def write_cases(folder: Path, count: int) -> list[Case]:
    cases = [{key: folder / f"{key}-{index}.nii.gz" for key in ("image", "label")} for index in range(count)]
    for index, case in enumerate(cases):
        for key, voxels in scan_and_label(index).items() if index < KINDS_OF_SCAN else ():
            nibabel.save(nibabel.Nifti1Image(voxels.T, np.eye(4)), case[key])
        for key in case if index >= KINDS_OF_SCAN else ():
            shutil.copy(cases[index % KINDS_OF_SCAN][key], case[key])
    return cases


def corners_in(shape: Sequence[int], batch: int) -> Iterator[NDArray[np.int64]]:
    random = np.random.default_rng(0)
    while True:
        yield random.integers(0, np.subtract(shape, SIDE), (batch, 3))


def stacked(tensors: Sequence[torch.Tensor], corners: NDArray[np.int64]) -> Any:
    places = zip(tensors, corners.tolist(), strict=True)
    return torch.stack([whole[z : z + SIDE, y : y + SIDE, x : x + SIDE] for whole, (z, y, x) in places])


class Race:
    def __init__(self, folder: Path, device: str, rounds: int) -> None:
        self.folder, self.device, self.rounds, self.on_gpu = folder, device, rounds, device != "cpu"

    def rates(self, feeds: dict[str, Iterator[Any]], alike: bool = False) -> Rates:
        """Batches a second, taking turns. If they are to be `alike`, the first batch of each is compared."""
        firsts = [next(feed) for feed in feeds.values()]
        if alike and not all(torch.equal(firsts[0], other) for other in firsts):
            raise RuntimeError("wrong voxels")
        rates: Rates = {name: [] for name in feeds}
        for _, (name, feed) in itertools.product(range(self.rounds), feeds.items()):
            rates[name].append(self.per_second(feed))
        return rates

    def per_second(self, feed: Iterator[Any]) -> float:
        # What was read ahead meanwhile must not count.
        for _ in range(4):
            next(feed)
        count, start = 0, self.now()
        while count < 4 or time.perf_counter() - start < 0.7:
            next(feed)
            count += 1
        return count / (self.now() - start)

    def now(self) -> float:
        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def preload(self, daemon: brickcache.Daemon, paths: Sequence[Path]) -> None:
        program = Path(brickcache.__file__).parent / "bin/brickcache"
        subprocess.run(
            [program, "preload", *paths, "--socket", str(daemon.socket)],
            stdout=subprocess.DEVNULL,
            check=True,
        )

    def patches(self, daemon: brickcache.Daemon, volume_bytes: int) -> dict[str, Rates]:
        shape = (max(round((volume_bytes / 4) ** (1 / 3)), 2 * SIDE),) * 3
        np.save(
            path := self.folder / "volume.npy",
            voxels := np.random.default_rng(0).integers(0, 999, shape, np.int16),
        )
        self.preload(daemon, [path])
        volume, whole = brickcache.open(path, daemon=daemon), torch.from_numpy(voxels).to(self.device)
        reader = volume.gpu if self.on_gpu else volume
        windows = whole.unfold(0, SIDE, 1).unfold(1, SIDE, 1).unfold(2, SIDE, 1)
        ours: dict[str, Iterator[Any]] = {
            "patches": (reader.patches(at, SIDE) for at in corners_in(shape, 64)),
            "batches": reader.batches(corners_in(shape, 64), SIDE),
        }
        return {
            f"{job}_vs_in_core": self.rates(
                {
                    "brickcache": map(torch.from_dlpack, feed),
                    "stack": (stacked([whole] * len(at), at) for at in corners_in(shape, 64)),
                    "index": (
                        windows[torch.from_numpy(at).to(self.device).unbind(1)]
                        for at in corners_in(shape, 64)
                    ),
                },
                alike=True,
            )
            for job, feed in ours.items()
        }

    def many_volumes(self, daemon: brickcache.Daemon, cases: list[Case]) -> Rates:
        volumes = [brickcache.open(case["image"], daemon=daemon) for case in cases]
        kinds = [torch.from_numpy(scan_and_label(seed)["image"]) for seed in range(KINDS_OF_SCAN)]
        tensors = [kinds[index % KINDS_OF_SCAN].to(self.device, copy=True) for index in range(len(cases))]
        read = brickcache.gpu_patches if self.on_gpu else brickcache.patches

        def draws(among: list[Any]) -> Iterator[tuple[list[Any], NDArray[np.int64]]]:
            random = np.random.default_rng(1)
            return (
                ([among[i] for i in random.integers(len(among), size=16)], at) for at in corners_in(SCAN, 16)
            )

        ours = (torch.from_dlpack(read(some, at, SIDE)) for some, at in draws(volumes))
        return self.rates(
            {"brickcache": ours, "stack": itertools.starmap(stacked, draws(tensors))}, alike=True
        )

    def sampler(
        self, daemon: brickcache.Daemon, cases: list[Case], side: int, batch: int, **options: Any
    ) -> Iterator[Any]:
        augment = brickcache.Augment(rotate=DEGREES)
        return iter(
            brickcache.Sampler(cases, side, batch, steps=10**9, augment=augment, daemon=daemon, **options)
        )

    def grid_sampled(self, batch: int) -> Iterator[Any]:
        """Its tensors are normalised floats already, and its matrices are drawn beforehand."""
        image, label = (
            torch.from_numpy(each).to(self.device).float().expand(batch, 1, *SCAN)
            for each in scan_and_label(0).values()
        )
        image = ((image[:1] - image.mean()) / image.std()).expand_as(label)
        angles = torch.rand(64, batch, 3, 3) * math.radians(DEGREES)
        turns = torch.linalg.matrix_exp(angles - angles.mT)
        steps = TURNED_SIDE / torch.tensor(SCAN[::-1])[:, None]
        for matrices in itertools.cycle(
            torch.cat([steps * turns, torch.rand(64, batch, 3, 1) * 0.3], -1).to(self.device)
        ):
            grid = torch.nn.functional.affine_grid(
                matrices, [batch, 1, *[TURNED_SIDE] * 3], align_corners=False
            )
            sample = torch.nn.functional.grid_sample
            yield (
                sample(image, grid, align_corners=False),
                sample(label, grid, "nearest", align_corners=False),
            )

    def by_monai(self, cases: list[Case], batch: int, cache_device: str) -> Iterator[Any]:
        """With all that is not random cached, as its guide to fast training has it."""
        steps, keys, angle = monai.transforms, ["image", "label"], math.radians(DEGREES)
        transform = steps.Compose(
            [
                steps.LoadImaged(keys, ensure_channel_first=True),
                steps.NormalizeIntensityd("image"),
                steps.FgBgToIndicesd("label"),
                steps.EnsureTyped(keys, device=cache_device, track_meta=False),
                steps.RandCropByPosNegLabeld(
                    keys,
                    "label",
                    [SIDE] * 3,
                    fg_indices_key="label_fg_indices",
                    bg_indices_key="label_bg_indices",
                ),
                steps.SelectItemsd(keys),
                steps.RandAffined(
                    keys,
                    [SIDE] * 3,
                    1,
                    [angle] * 3,
                    mode=["bilinear", "nearest"],
                    padding_mode="zeros",
                    cache_grid=True,
                    device=cache_device,
                ),
            ]
        )
        monai.data.set_track_meta(True)
        data = monai.data.CacheDataset(cases, transform, num_workers=None, progress=False, copy_cache=False)
        monai.data.set_track_meta(False)
        draws = torch.utils.data.RandomSampler(data, replacement=True, num_samples=10**7)
        options = {"batch_size": batch, "sampler": draws}
        on_host = {"num_workers": len(os.sched_getaffinity(0)), "pin_memory": self.on_gpu}
        loader = (
            monai.data.DataLoader(data, **options, **on_host)
            if cache_device == "cpu"
            else monai.data.ThreadDataLoader(data, **options)
        )
        return ([each[key].to(self.device, non_blocking=True) for key in keys] for each in loader)

    def trained(self, feed: Iterator[Any]) -> Iterator[None]:
        channels = (32, 64, 128, 256, 320) if self.on_gpu else (2, 4)
        model = monai.networks.nets.UNet(3, 1, 2, channels, (2,) * (len(channels) - 1), num_res_units=2).to(
            self.device
        )
        optimizer = torch.optim.AdamW(model.parameters())
        for batch in feed:
            with torch.autocast("cuda", torch.bfloat16, enabled=self.on_gpu):
                loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"][:, 0])
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            yield None

    def training(self, cases: list[Case]) -> Rates:
        """It is timed once each case has been drawn, and so from the second epoch on."""
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:4])
        torch.set_num_threads(len(os.sched_getaffinity(0)))
        with new_daemon(
            self.folder, self.device, gpu_memory=max(len(cases) * 3 * math.prod(SCAN) // 4, 32 << 20)
        ) as daemon:
            feed = self.sampler(daemon, cases, TURNED_SIDE if self.on_gpu else 32, 2, foreground=0.33)
            unseen = {*range(len(cases))}
            while unseen:
                unseen -= {*next(feed)["case"].tolist()}
            return self.rates(
                {"brickcache": self.trained(feed), "synthetic": self.trained(itertools.repeat(next(feed)))}
            )


def main(folder: str, volume_bytes: str, scans: str, device: str, rounds: str) -> None:
    race, cases = Race(Path(folder), device, int(rounds)), write_cases(Path(folder), int(scans))
    batch = 16 if race.on_gpu else 1
    with new_daemon(
        race.folder, device, gpu_memory=int(volume_bytes) + 8 * len(cases) * math.prod(SCAN)
    ) as daemon:
        race.preload(daemon, [path for case in cases for path in case.values()])
        jobs = race.patches(daemon, int(volume_bytes))
        jobs["many_volumes_vs_in_core"] = race.many_volumes(daemon, cases)
        jobs["augment_vs_in_core"] = race.rates(
            {
                "brickcache": race.sampler(daemon, cases[:1], TURNED_SIDE, batch),
                "grid_sample": race.grid_sampled(batch),
            }
        )
        some = cases[:16]
        feeds = {f"monai_{place[:4]}": race.by_monai(some, batch, place) for place in {"cpu", device}}
        jobs["sampler_vs_monai"] = race.rates(
            {"brickcache": race.sampler(daemon, some, SIDE, batch, foreground=0.5), **feeds}
        )
        del feeds
    jobs["train_step_vs_synthetic"] = race.training(cases)
    json.dump(jobs, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
