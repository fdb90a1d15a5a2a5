import io
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from meshseg.errors import InputError
from meshseg.mesh import images
from meshseg.mesh.atlas import Atlas
from tests.support.mesh_files import quadrants

WIDE = np.ascontiguousarray(quadrants()[2:6].repeat(8, 0).repeat(8, 1))
INFRARED = np.dstack([WIDE, np.arange(WIDE[..., 0].size, dtype=np.uint8).reshape(WIDE.shape[:2])])


def encoded(image, format, **options):
    data = io.BytesIO()
    image.save(data, format, **options)
    return data.getvalue()


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        ("RGB", "PNG"),
        ("P", "PNG"),
        ("RGBA", "PNG"),
        ("RGB", "TIFF"),
        ("CMYK", "TIFF"),
        ("RGB", "BMP"),
    ],
)
def test_modes_and_formats_decode_to_the_same_colours(mode, format):
    atlas = Atlas("a", encoded(Image.fromarray(WIDE).convert(mode), format))
    pixels = atlas.decode()
    np.testing.assert_array_equal(pixels, WIDE)
    assert atlas.size == (64, 32) and pixels.flags.writeable and pixels.flags.c_contiguous


@pytest.mark.parametrize(
    ("value", "format"),
    [
        (np.uint8(128), "PNG"),
        (np.uint8(128), "JPEG"),
        (np.uint16(32768), "PNG"),
        (np.uint16(32768), "TIFF"),
    ],
)
def test_grey_of_8_or_16_bits_becomes_rgb(value, format):
    pixels = Atlas("a", encoded(Image.fromarray(np.full((300, 2), value)), format)).decode()
    np.testing.assert_array_equal(pixels, np.full((300, 2, 3), 128))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_rotation_is_ignored(format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    atlas = Atlas("a", encoded(Image.fromarray(WIDE), format, exif=exif, subsampling=0))
    assert atlas.size == (64, 32)
    np.testing.assert_allclose(atlas.decode(), WIDE, atol=3)


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGBA", "PNG", {}),
        ("RGBA", "TIFF", {}),
        ("RGBX", "TIFF", {}),
        ("RGBX", "TIFF", {"compression": "tiff_lzw"}),
    ],
)
def test_a_fourth_channel_is_read_on_request_and_never_changes_colours(mode, format, options):
    image = Image.frombytes(mode, (64, 32), INFRARED.tobytes())
    atlas = Atlas("a", encoded(image, format, **options))
    np.testing.assert_array_equal(atlas.decode(4), INFRARED)
    np.testing.assert_array_equal(atlas.decode(3), WIDE)


def test_a_missing_fourth_channel_is_an_error():
    for atlas in (Atlas("a", encoded(Image.fromarray(WIDE), "JPEG")), Atlas.from_array("a", WIDE)):
        with pytest.raises(InputError, match="a: has no fourth channel"):
            atlas.decode(4)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("share", [0.01, 0.8])
@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
@pytest.mark.filterwarnings("ignore:Truncated File Read")
def test_an_image_that_is_cut_short_is_an_error(format, share, ending):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    data = encoded(Image.fromarray(noise), format)
    with pytest.raises(InputError, match=r"photo: .*cut short"):
        Atlas("photo", data[: int(share * len(data))] + ending).decode()


def test_stray_bytes_in_a_whole_jpeg_are_harmless():
    data = encoded(Image.fromarray(WIDE), "JPEG", subsampling=0)
    atlas = Atlas("a", data[:-2] + b"\1" * 20 + data[-2:])
    np.testing.assert_allclose(atlas.decode(), WIDE, atol=3)


def test_a_16k_jpeg_decodes_and_leaves_pillows_limit_alone():
    limit = Image.MAX_IMAGE_PIXELS
    pixels = Atlas("a", encoded(Image.new("L", (16384, 16384), 77), "JPEG")).decode()
    assert pixels.shape == (16384, 16384, 3) and pixels[-1, -1].tolist() == [77] * 3
    assert limit == Image.MAX_IMAGE_PIXELS


def test_two_pngs_decode_at_once_and_leave_pillows_limit_alone(monkeypatch):
    limit, meeting = Image.MAX_IMAGE_PIXELS, threading.Barrier(2, timeout=30)
    image_pixels = images.image_pixels

    def once_both_are_open(*arguments):
        meeting.wait()
        return image_pixels(*arguments)

    monkeypatch.setattr(images, "image_pixels", once_both_are_open)
    atlas = Atlas("a", encoded(Image.fromarray(WIDE), "PNG"))
    with ThreadPoolExecutor(2) as threads:
        for pixels in threads.map(atlas.decode, [3, 3]):
            np.testing.assert_array_equal(pixels, WIDE)
    assert limit == Image.MAX_IMAGE_PIXELS


def test_an_image_over_the_limit_is_refused_from_its_header():
    data = bytearray(encoded(Image.fromarray(WIDE), "PNG"))
    data[16:24] = struct.pack(">2I", 100_000, 100_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(InputError, match="a: 100000 x 100000 pixels is over the limit"):
        Atlas("a", bytes(data)).decode()
