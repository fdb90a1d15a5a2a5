"""Image files to 8-bit pixels, exactly as they are stored: no rotation and no colour profile."""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any, BinaryIO

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from meshseg.errors import InputError
from meshseg.mesh.limits import MAX_ATLAS_SIDE

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "PPM", "GIF", "DDS", "JPEG2000", "TGA")
_REFUSED = {
    b"\xabKTX": "KTX2 textures are not supported; export the model with JPEG or PNG textures",
    b"v/1\x01": "EXR textures are not supported; export the model with JPEG or PNG textures",
    b"version https://git-lfs": "a Git LFS pointer, not an image; run `git lfs pull`",
}
_STRIP_ROWS = 256
# Pillow turns a TIFF by its orientation tag while loading; these turn it back.
_UNDO_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


class _LiftedLimit:
    """Pillow's size limit is global, so the first thread in lifts it and the last restores it."""

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, Image.MAX_IMAGE_PIXELS

    def __enter__(self) -> None:
        with self._lock:
            Image.init()
            if not self._users:
                self._limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                Image.MAX_IMAGE_PIXELS = self._limit


_without_pillows_limit = _LiftedLimit()


def image_size(file: BinaryIO, name: str) -> tuple[int, int]:
    """(width, height) as stored."""
    with _opened(file, name) as image:
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            tags = image.tag_v2
            return tags[TiffImagePlugin.IMAGEWIDTH], tags[TiffImagePlugin.IMAGELENGTH]
        return image.size


def decode_image(file: BinaryIO, name: str, channels: int) -> np.ndarray:
    """uint8 [H,W,channels]."""
    with _opened(file, name) as image:
        is_jpeg = image.format == "JPEG" and image.mode in ("RGB", "L")
    if is_jpeg and channels == 3:
        file.seek(0)
        try:
            return simplejpeg.decode_jpeg(file.read(), strict=True)
        except ValueError as error:
            # Strict decoding also stops at harmless quirks, which Pillow below accepts.
            if any(sign in str(error).lower() for sign in ("premature", "bad huffman", "instead")):
                raise _damaged(name, error) from error
    with _opened(file, name) as image:
        return image_pixels(_as_stored(image, channels), name, channels)


def encode_image(pixels: np.ndarray, image_format: str, **options: Any) -> bytes:
    encoded = BytesIO()
    Image.fromarray(pixels).save(encoded, image_format, **options)
    return encoded.getvalue()


def no_fourth_channel(name: str) -> InputError:
    return InputError(f"{name}: has no fourth channel")


def _damaged(name: str, error: Exception) -> InputError:
    return InputError(f"{name}: the image is cut short or damaged ({error})")


@contextmanager
def _opened(file: BinaryIO, name: str) -> Iterator[Image.Image]:
    """The image with its header read, under our size limit in place of Pillow's smaller one."""
    file.seek(0)
    start = file.read(32)
    for signature, cause in _REFUSED.items():
        if start.startswith(signature):
            raise InputError(f"{name}: {cause}")
    with _without_pillows_limit:
        try:
            image = Image.open(file, formats=_FORMATS)
            if max(image.size) > MAX_ATLAS_SIDE:
                raise InputError(
                    f"{name}: {image.width} x {image.height} pixels is over the limit of "
                    f"{MAX_ATLAS_SIDE} a side"
                )
            yield image
        except InputError:
            raise
        except UnidentifiedImageError as error:
            raise InputError(f"{name}: cut short, or not a JPEG, PNG or TIFF image") from error
        except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
            raise _damaged(name, error) from error


def _as_stored(image: Image.Image, channels: int) -> Image.Image:
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return image
    if channels == 4 and image.tag_v2.get(TiffImagePlugin.EXTRASAMPLES) == (0,):
        # GIS tools store infrared as an unspecified sample. Pillow keeps it only as alpha.
        image.tag_v2[TiffImagePlugin.EXTRASAMPLES] = (2,)
        image._setup()
    undo = _UNDO_ORIENTATION.get(image.tag_v2.get(ExifTags.Base.Orientation, 1))
    return image if undo is None else image.transpose(undo)


def image_pixels(image: Image.Image, name: str, channels: int) -> np.ndarray:
    """uint8 [H,W,channels], whatever the mode of `image`."""
    if channels == 4 and image.mode not in ("RGBA", "RGBX"):
        raise no_fourth_channel(name)
    if image.mode == "F":
        raise InputError(f"{name}: floating-point images are not supported; save 8 or 16 bits")
    image.load()
    pixels = np.empty((image.height, image.width, channels), np.uint8)
    for top in range(0, image.height, _STRIP_ROWS):  # whole, each step would copy the image
        strip = image.crop((0, top, image.width, min(top + _STRIP_ROWS, image.height)))
        strip.info.pop("transparency", None)
        if image.mode.startswith("I"):
            values = (np.asarray(strip).clip(0, 65535) >> 8)[..., None]
        else:
            values = np.asarray(strip if channels == 4 else strip.convert("RGB"))
        pixels[top : top + _STRIP_ROWS] = values
    return pixels
