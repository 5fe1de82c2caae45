import imagecodecs
import numpy as np
import pytest
from conftest import noise
from PIL import Image


def write(folder, data):
    for z, plane in enumerate(data):
        imagecodecs.imwrite(folder / f"slice {z}.PNG", plane, codec="png")


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("samples", [1, 2, 3, 4])
def test_a_folder_of_slices(cache, tmp_path, dtype, samples):
    data = noise((12, 20, 33, samples), dtype) * 2
    write(tmp_path, data)
    cache.check(data[..., -1], tmp_path, "--channel", samples - 1)
    cache.check(data[3:4, ..., 0], tmp_path / "slice 3.PNG")


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_a_palette_gives_its_indices(cache, tmp_path, bits):
    data = noise((1, 20, 33), "u1") % min(2**bits, 100)
    image = Image.fromarray(data[0])
    image.putpalette(bytes(range(255, 0, -1))[: 3 * 2**bits])
    image.save(tmp_path / "v.png", bits=bits)
    cache.check(data, tmp_path / "v.png")


def test_a_lost_or_damaged_slice(cache, tmp_path):
    data = noise((6, 20, 33))
    write(tmp_path, data)
    path = tmp_path / "slice 4.PNG"
    whole = path.read_bytes()
    other = imagecodecs.png_encode(np.ascontiguousarray(data[4].T))
    for damaged in (whole[:-40], whole[:200] + bytes([whole[200] ^ 1]) + whole[201:], other, b""):
        path.write_bytes(damaged)
        assert "slice 4 in" in cache.refusal(tmp_path)
        cache.check(data[:4], tmp_path, "--region", ":4,:,:")
    path.unlink()
    assert "slice 4 seems to be missing" in cache.refusal(tmp_path)


def test_an_animation_is_not_taken_for_its_first_frame(cache, tmp_path):
    (tmp_path / "v.png").write_bytes(imagecodecs.apng_encode(noise((3, 20, 33), "u1")))
    assert "animated" in cache.refusal(tmp_path / "v.png")


def test_slices_with_different_palettes_are_refused(cache, tmp_path):
    for z in range(2):
        image = Image.fromarray(noise((8, 8), "u1") % 2)
        image.putpalette([200 * z] * 3 + [90] * 3)
        image.save(tmp_path / f"{z}.png")
    assert "another palette" in cache.refusal(tmp_path)


def test_slices_are_found_among_other_programs_files(cache, tmp_path):
    data = noise((6, 20, 33))
    write(tmp_path, data)
    for name in ("info", "attributes.json"):
        (tmp_path / name).write_text('{"exposure": 3}')
    for name in ("dark.tif", "flat.tif"):
        imagecodecs.imwrite(tmp_path / name, data[0])
    cache.check(data, tmp_path)
