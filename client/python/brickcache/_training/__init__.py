"""The sampler and prediction. They import PyTorch and zarr-python only when they are used."""
