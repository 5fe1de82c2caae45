"""Trains a small U-Net on generated scans, and segments one that it has not seen: segment_scans.py FOLDER [STEPS]"""

import sys
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import torch
from torch import nn

import brickcache

WINDOW = 24


def write_case(folder: Path, number: int) -> dict[str, Path]:
    """Faint balls in noise. Each scan has its own brightness and slice thickness."""
    random = np.random.default_rng(number)
    spacing = np.array([1, 1, random.uniform(0.8, 2)])
    places = np.moveaxis(np.indices((64, 56, round(48 / spacing[2]))), 0, -1) * spacing
    label = np.any([np.linalg.norm(places - random.uniform(8, 44, 3), axis=-1) < 7 for _ in range(4)], axis=0)
    image = random.uniform(50, 200) * (5 + 1.5 * label + random.normal(size=label.shape))
    case = {key: folder / f"{key}-{number}.nii.gz" for key in ("image", "label")}
    for key, voxels in (("image", image.astype("i2")), ("label", label.astype("u1"))):
        nibabel.save(nibabel.Nifti1Image(voxels, np.diag([*spacing, 1])), case[key])
    return case


def layers(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv3d(inputs, outputs, 3, stride, 1), nn.BatchNorm3d(outputs), nn.ReLU())


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = layers(1, 8)
        self.below = nn.Sequential(layers(8, 16, 2), layers(16, 16), nn.ConvTranspose3d(16, 8, 2, 2))
        self.last = nn.Sequential(layers(16, 8), nn.Conv3d(8, 2, 1))

    def forward(self, images: torch.Tensor) -> Any:
        fine = self.first(images)
        return self.last(torch.cat([fine, self.below(fine)], 1))


def main(path: str, steps: str = "200") -> None:
    folder = Path(path)
    folder.mkdir(parents=True)
    *cases, unseen = (write_case(folder, number) for number in range(7))
    augment = brickcache.Augment(
        flip="zyx", rotate=20, scale=(0.8, 1.25), elastic=1, gain=(0.9, 1.1), noise=0.1
    )
    sampler = brickcache.Sampler(
        cases, WINDOW, 4, steps=int(steps), foreground=0.5, spacing=1, augment=augment
    )
    torch.manual_seed(0)
    model = UNet()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for step, batch in enumerate(sampler):
        loss = nn.functional.cross_entropy(
            model.to(batch["image"].device)(batch["image"]), batch["label"][:, 0]
        )
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        print(f"step {step}: loss {loss.item():.3f}")

    result = brickcache.predict(
        brickcache.open(unseen["image"]),
        model,
        folder / "prediction.ome.zarr",
        WINDOW,
        normalize="zscore",
        finish=lambda scores: scores.argmax(0, keepdim=True).byte(),
    )
    found, truth = (brickcache.open(each)[...] > 0 for each in (result, unseen["label"]))
    print(f"Dice {2 * (found & truth).sum() / (found.sum() + truth.sum()):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
