"""Decoding the formats that cameras, image editors and scientific software write."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps
from skimage import data

from predseg.errors import InputError, PredsegWarning
from predseg.io.images.decode import convert_to_rgb, open_pages, read_rgb
from predseg.io.images.discovery import IMAGE_SUFFIXES

RGB = data.astronaut()[100:400:5, 100:500:5].copy()
RGB[0, :2] = [[0] * 3, [255] * 3]  # so that the values span the full range
GREY = RGB[..., 1]
GREY_RGB = np.dstack([GREY] * 3)
RGB16, GREY16 = RGB.astype(np.uint16), GREY.astype(np.uint16)
IMAGE = Image.fromarray(RGB)
BILEVEL_IMAGE, BILEVEL_RGB = Image.fromarray(GREY > 99), 255 * (GREY_RGB > 99)
PALETTE_IMAGE = IMAGE.quantize()
PALETTE_RGB = PALETTE_IMAGE.convert("RGB")
COLOUR_MAP = np.array(PALETTE_IMAGE.getpalette(), np.uint16).reshape(-1, 3).T * 257


def write_pillow(path, image, **options):
    image.save(path, **options)


def write_tiff(path, samples, **options):
    tifffile.imwrite(path, samples, **options)


def write_imagecodecs(path, samples, **options):
    imagecodecs.imwrite(path, np.ascontiguousarray(samples), **options)


def write_netpbm(path, samples, white_level):
    header = f"P{3 + samples.ndim} {samples.shape[1]} {samples.shape[0]} {white_level}\n"
    path.write_bytes(header.encode() + samples.astype(">u2").tobytes())


def make_case(file_name, write_file, source, expected, tolerance=0, **options):
    """Return a case that writes `source` with `options`, and allows a mean error of `tolerance`."""
    return pytest.param(file_name, write_file, source, options, expected, tolerance, id=file_name)


FORMAT_CASES = [
    make_case("é b.PNG", write_pillow, IMAGE, RGB),
    make_case("a.webp", write_pillow, IMAGE, RGB, lossless=True),
    make_case("a.avif", write_pillow, IMAGE, RGB, 1, quality=100, subsampling="4:4:4"),
    make_case("a.jfif", write_pillow, IMAGE, RGB, 1, quality=100, subsampling=0),
    make_case("a.gif", write_pillow, Image.fromarray(GREY), GREY_RGB),
    make_case("rgba.png", write_pillow, IMAGE.convert("RGBA"), RGB),
    make_case("palette.png", write_pillow, PALETTE_IMAGE, PALETTE_RGB),
    make_case("bilevel.png", write_pillow, BILEVEL_IMAGE, BILEVEL_RGB),
    make_case("16.png", write_imagecodecs, GREY16 * 257, GREY_RGB),
    make_case("12-rgb.png", write_imagecodecs, RGB16 * 16, RGB),
    make_case("10-rgba.png", write_imagecodecs, np.dstack([RGB16 * 4, 0 * GREY16 + 1023]), RGB),
    make_case(
        "12-rgb.jp2", write_imagecodecs, RGB16 * 16, RGB, imagecodec="jpeg2k", reversible=True
    ),
    make_case("12-rgb.ppm", write_netpbm, RGB16 * 16, RGB, white_level=65535),
    make_case("12.pgm", write_netpbm, GREY16 * 16, GREY_RGB, white_level=4095),
    make_case("cmyk.TIF", write_pillow, IMAGE.convert("CMYK"), RGB),
    make_case("lab.tif", write_pillow, IMAGE.convert("LAB"), RGB, 1.5),
    make_case("ycbcr.tif", write_pillow, IMAGE.convert("YCbCr"), RGB, 2),
    make_case(
        "jpeg.tif", write_tiff, RGB, RGB, 4, compression="jpeg", compressionargs={"level": 100}
    ),
    make_case("fax.tif", write_pillow, BILEVEL_IMAGE, BILEVEL_RGB, compression="group4"),
    make_case("palette.tif", write_tiff, np.array(PALETTE_IMAGE), PALETTE_RGB, colormap=COLOUR_MAP),
    make_case("half.tif", write_tiff, np.float16(RGB / 255), RGB, 0.1, photometric="rgb"),
    make_case("double.tif", write_tiff, GREY / 255, GREY_RGB, byteorder=">", bigtiff=True),
    make_case(
        "planar.tif",
        write_tiff,
        np.moveaxis(RGB16 * 16, 2, 0),
        RGB,
        photometric="rgb",
        planarconfig=2,
    ),
    make_case("tiled.tif", write_tiff, RGB, RGB, tile=(16, 16), compression="lzw"),
    make_case("inverted.tif", write_tiff, 255 - GREY, GREY_RGB, photometric="miniswhite"),
    make_case(
        "12-inverted.tif", write_tiff, 4080 - GREY16 * 16, GREY_RGB, photometric="miniswhite"
    ),
    make_case("int32.tif", write_tiff, GREY.astype(np.int32) + 2 * 10**9, GREY_RGB),
    make_case("signed.tif", write_tiff, GREY.astype(np.int16) * 8 - 1024, GREY_RGB),
    make_case("thermal.tif", write_tiff, GREY16 * 3 + 29000, GREY_RGB),
    make_case("kelvin.tif", write_tiff, np.float32(GREY * 0.05 + 290), GREY_RGB),
    make_case("nanowatts.tif", write_tiff, GREY * 1e-9, GREY_RGB),
]


@pytest.mark.parametrize(
    ("file_name", "write_file", "source", "options", "expected", "tolerance"), FORMAT_CASES
)
def test_every_format_decodes_to_the_same_pixels(
    file_name, write_file, source, options, expected, tolerance, tmp_path
):
    write_file(tmp_path / file_name, source, **options)
    assert np.abs(read_rgb(tmp_path / file_name) - np.asarray(expected, float)).mean() <= tolerance


@pytest.mark.parametrize("scale", [np.uint16(257), 1 / 255])
def test_low_contrast_image_converted_from_8_bits_is_not_stretched(scale):
    expected = RGB // 20 + 9
    np.testing.assert_array_equal(convert_to_rgb(expected * scale, ""), expected)


@pytest.mark.parametrize("outlier", [65535, 0, -9999, np.nan, np.inf])
def test_hot_pixels_and_no_data_values_preserve_contrast(outlier):
    samples = GREY * 2.0 + 7000
    samples[-5:] = outlier
    actual, expected = convert_to_rgb(samples[..., None], "")[:-5, :, 0], GREY[:-5]
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.999
    assert actual.std() > 0.75 * expected.std()


@pytest.mark.parametrize("file_name", ["a.tif", "a.png", "a.webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_matches_pillow(orientation, file_name, tmp_path):
    image = IMAGE.copy()
    image.getexif()[ExifTags.Base.Orientation] = orientation
    image.save(tmp_path / file_name, exif=image.getexif(), lossless=True)
    np.testing.assert_array_equal(read_rgb(tmp_path / file_name), ImageOps.exif_transpose(image))


def test_invalid_exif_affects_neither_pixels_nor_orientation(tmp_path):
    # Orientation 6, and an XResolution of type ASCII instead of RATIONAL
    entries = struct.pack("<HHI4sHHI4s", 274, 3, 1, b"\6", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    IMAGE.save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_rgb(tmp_path / "a.png"), np.rot90(RGB, -1))
    IMAGE.save(tmp_path / "b.png", exif=b"Exif\0\0invalid")
    np.testing.assert_array_equal(read_rgb(tmp_path / "b.png"), RGB)


@pytest.mark.parametrize(
    ("left_level", "right_level", "background_level"), [(0, 99, 255), (255, 250, 0), (0, 255, 128)]
)
def test_background_contrasts_with_every_opaque_shape(left_level, right_level, background_level):
    page = np.zeros((30, 60, 2), np.uint8)
    page[10:20, 10:20], page[10:20, 40:50] = (left_level, 255), (right_level, 255)
    actual = convert_to_rgb(page, "")[15, [15, 30, 45], 0].tolist()
    assert actual == [left_level, background_level, right_level]


PAGES = np.stack([GREY, GREY[::-1], 255 - GREY])


def write_animation(path, pages, **options):
    first_frame, *other_frames = map(Image.fromarray, pages)
    first_frame.save(path, save_all=True, append_images=other_frames, **options)


@pytest.mark.parametrize(
    ("file_name", "write_file", "options"),
    [
        ("a.tif", write_tiff, {"photometric": "minisblack"}),
        ("imagej.tif", write_tiff, {"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}}),
        ("3d.tif", write_tiff, {"photometric": "minisblack", "volumetric": True, "tile": (16, 16)}),
        ("a.gif", write_animation, {}),
        ("a.png", write_animation, {}),
        ("a.webp", write_animation, {"lossless": True}),
    ],
)
def test_stack_is_read_by_open_pages_and_rejected_by_read_rgb(
    file_name, write_file, options, tmp_path
):
    write_file(tmp_path / file_name, PAGES, **options)
    with open_pages(tmp_path / file_name) as page_readers:
        actual = [convert_to_rgb(read_page(), "")[..., 0] for read_page in page_readers]
    np.testing.assert_array_equal(actual, PAGES)
    with pytest.raises(InputError, match=f"{file_name} has 3 pages"):
        read_rgb(tmp_path / file_name)


def test_previews_do_not_count_as_pages(tmp_path):
    write_tiff(tmp_path / "a.tif", RGB)
    write_tiff(tmp_path / "a.tif", RGB[::4, ::4], append=True, subfiletype=1)
    IMAGE.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[IMAGE.reduce(4)])
    with pytest.warns(PredsegWarning, match="previews"):
        assert read_rgb(tmp_path / "a.tif").shape == read_rgb(tmp_path / "a.jpg").shape == RGB.shape


def test_truncated_stack_is_rejected(tmp_path):
    write_tiff(tmp_path / "a.tif", PAGES, photometric="minisblack")
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        last_page_offset = tiff.pages[2].offset
    content = (tmp_path / "a.tif").read_bytes()[: last_page_offset - 1]
    with pytest.raises(InputError, match="truncated after page 2"), open_pages("a.tif", content):
        pass


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "GIF", "WEBP", "BMP"])
@given(
    replaced_bytes=st.dictionaries(st.integers(0, 250), st.integers(0, 255), max_size=3),
    truncated_count=st.integers(0, 900),
)
def test_corrupt_file_is_decoded_or_raises_an_error_with_its_name(
    file_format, replaced_bytes, truncated_count
):
    IMAGE.save(file := io.BytesIO(), file_format)
    truncated = file.getvalue()[: -truncated_count or None]
    content = bytes(replaced_bytes.get(offset, byte) for offset, byte in enumerate(truncated))
    try:
        with open_pages("corrupt", content) as page_readers:
            for read_page in page_readers:
                assert convert_to_rgb(read_page(), "corrupt").shape[2] == 3
    except InputError as error:
        assert str(error).startswith("corrupt cannot be read")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_108_megapixel_image_is_within_the_size_limit(tmp_path):
    Image.new("1", (12032, 9024)).save(tmp_path / "a.png")
    with open_pages(tmp_path / "a.png") as [read_page]:
        assert read_page().shape[:2] == (9024, 12032)


def test_image_suffixes_include_every_format_that_pillow_decodes():
    undecodable_formats = "BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG"  # only identified
    for suffix, file_format in Image.registered_extensions().items():
        if file_format in Image.OPEN and file_format not in undecodable_formats:
            assert suffix in IMAGE_SUFFIXES
