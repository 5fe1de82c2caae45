"""Fits a small denoiser to random patches of a volume: train_on_patches.py FILE [STEPS]"""

import itertools
import sys
from collections.abc import Iterator

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

import brickcache

SIDE, BATCH = 32, 8


class RandomPatches(IterableDataset[torch.Tensor]):
    def __init__(self, volume: brickcache.Volume, on_gpu: bool) -> None:
        self.reader = volume.gpu if on_gpu else volume
        self.last_corner = np.maximum(np.subtract(volume.shape, SIDE), 0)

    def __iter__(self) -> Iterator[torch.Tensor]:
        random = np.random.default_rng(torch.initial_seed())
        corners = (random.integers(0, self.last_corner, (BATCH, 3), endpoint=True) for _ in itertools.count())
        for batch in self.reader.batches(corners, SIDE):
            yield torch.from_dlpack(batch)[:, None].float()


def main(path: str, steps: str = "100") -> None:
    volume = brickcache.open(path)
    # On a GPU, the patches are put together where the model is, and workers have nothing to do.
    on_gpu = volume.daemon.device != "host" and torch.cuda.is_available()
    loader = DataLoader(RandomPatches(volume, on_gpu), batch_size=None, num_workers=0 if on_gpu else 2)
    torch.manual_seed(0)
    model = torch.nn.Conv3d(1, 1, 3, padding=1, device="cuda" if on_gpu else "cpu")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for step, patches in zip(range(int(steps)), loader, strict=False):
        clean = (patches - patches.mean()) / (patches.std() + 1e-6)
        loss = torch.nn.functional.mse_loss(model(clean + 0.3 * torch.randn_like(clean)), clean)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        print(f"step {step} on {patches.device}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
