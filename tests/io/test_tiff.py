"""TIFF series, extra samples and damaged files."""

import io
import logging
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from skimage import data

from predseg.errors import InputError, PredsegWarning
from predseg.io.images.decode import convert_to_rgb, open_pages

pytestmark = pytest.mark.filterwarnings("error::predseg.errors.PredsegWarning")

RGB = data.astronaut()[:384:4, ::4].copy()
OTHER_RGB = data.coffee()[:384:4, :512:4].copy()
GREY = RGB[..., 1]
STACK = np.stack([RGB, OTHER_RGB, RGB[::-1], OTHER_RGB[::-1]])
TILED = {"tile": (32, 32)}
NO_METADATA = {"metadata": None}
GEOTIFF = {"extratags": [(33550, "d", 3, (1, 1, 0)), (42113, "s", 0, "-3.4028235e+38")]}


def encode_tiff(*entries, **file_options):
    """Return a TIFF with one `write` call for each (array, options) entry."""
    with tifffile.TiffWriter(file := io.BytesIO(), **file_options) as writer:
        for array, options in entries:
            writer.write(array, **options)
    return file.getvalue()


def decode_tiff(content):
    with open_pages("a.tif", content) as page_readers:
        return [convert_to_rgb(read_page(), "a.tif") for read_page in page_readers]


def replace_tag(content, name, value):
    with tifffile.TiffFile(file := io.BytesIO(content)) as tiff:
        tiff.pages.first.tags[name].overwrite(value)
    return file.getvalue()


@pytest.fixture(autouse=True)
def log_records():
    """Fail any test in which a record reaches a handler of tifffile's logger."""
    records, handler = [], logging.Handler()
    handler.emit = records.append
    tifffile.logger().addHandler(handler)
    yield records
    tifffile.logger().removeHandler(handler)
    assert not records


SLIDE = NO_METADATA | {"description": "Aperio Image Library"}
REDUCED = {"subfiletype": 1}
PREVIEWS = {
    "svs": [(RGB, SLIDE | TILED), (RGB[::8, ::8], SLIDE), (RGB[::2, ::2], SLIDE | TILED)],
    "svs label": [(RGB, SLIDE | TILED), (RGB[::8, ::8], SLIDE), (OTHER_RGB[:40], SLIDE)],
    "subifds": [(RGB, {"subifds": 2}), (RGB[::2, ::2], REDUCED), (RGB[::4, ::4], REDUCED)],
    "reduced": [
        (RGB, NO_METADATA),
        (RGB[::2, ::2], NO_METADATA | REDUCED),
        (OTHER_RGB[:9], NO_METADATA | REDUCED),
    ],
    "thumbnail first": [(RGB[::4, ::4], REDUCED), (RGB, {})],
    "untagged tiles": [(RGB[::step, ::step], NO_METADATA | TILED) for step in (1, 2, 4)],
    "untagged strips": [(RGB[::step, ::step], NO_METADATA) for step in (1, 2, 4)],
    "untagged thumbnail": [(RGB, {}), (RGB[2::5, 2::5], {})],
    "mask": [
        (RGB, NO_METADATA),
        (GREY > 9, NO_METADATA | {"subfiletype": 4, "photometric": "mask"}),
    ],
}


@pytest.mark.parametrize("name", PREVIEWS)
def test_previews_and_masks_are_ignored_with_a_warning(name):
    with pytest.warns(PredsegWarning, match=f"masks in a.tif: {len(PREVIEWS[name]) - 1}"):
        np.testing.assert_array_equal(decode_tiff(encode_tiff(*PREVIEWS[name])), [RGB])


def test_ome_pyramid_with_channels_and_a_label_is_one_page():
    planes, grey = RGB.transpose(2, 0, 1), {"photometric": "minisblack"}
    content = encode_tiff(
        (planes, grey | {"subifds": 1, "metadata": {"axes": "CYX"}}),
        (planes[:, ::2, ::2], grey | REDUCED),
        (OTHER_RGB[:40], {"metadata": {"Name": "label image"}}),
        ome=True,
    )
    with pytest.warns(PredsegWarning, match="masks in a.tif: 4"):
        np.testing.assert_array_equal(decode_tiff(content), [RGB])


@pytest.mark.parametrize("options", [NO_METADATA, {}])
def test_distinct_pages_of_mixed_sizes_keep_their_order(options):
    pages = [RGB, OTHER_RGB, RGB, OTHER_RGB[:48, :64], *STACK, RGB]
    np.testing.assert_equal(decode_tiff(encode_tiff(*((page, options) for page in pages))), pages)


def test_pages_that_the_metadata_omits_are_read():
    description = tifffile.OmeXml()
    description.addimage("uint8", RGB.shape, (1, 1, 1, *RGB.shape), axes="YXS")
    content = encode_tiff(
        (RGB, NO_METADATA | {"description": description.tostring()}), (OTHER_RGB, NO_METADATA)
    )
    np.testing.assert_array_equal(decode_tiff(content), [RGB, OTHER_RGB])


@pytest.mark.parametrize(
    ("axes", "file_options", "options"),
    [
        ("TZCYX", {"imagej": True}, {}),
        ("TZCYX", {"imagej": True}, {"truncate": True}),
        ("TZCYX", {"imagej": True}, {"compression": "zlib"}),
        ("TZYXS", {"imagej": True}, {}),
        ("ZCYXS", {"imagej": True}, {}),
        ("TCZYX", {"ome": True}, {}),
        ("CTZYX", {"ome": True}, TILED),
        ("TZSYX", {"ome": True}, {"planarconfig": "separate"}),
        ("TCZYX", {}, {}),
        ("TCZYX", {}, TILED | {"volumetric": True}),
        ("TZYXC", {}, {"planarconfig": "contig"}),
        ("TZCYX", {}, {"planarconfig": "separate"}),
    ],
)
def test_hyperstack_has_one_rgb_page_for_each_time_and_depth(axes, file_options, options):
    order = "TZYXC" if axes == "ZCYXS" else axes.replace("S", "C")  # RGB planes are never channels
    array = np.einsum(f"TZYXC->{order}", STACK.reshape(2, 2, *RGB.shape))
    options |= {"metadata": {"axes": axes}, "photometric": "rgb" if "S" in axes else "minisblack"}
    np.testing.assert_array_equal(decode_tiff(encode_tiff((array, options), **file_options)), STACK)


@pytest.mark.parametrize("file_options", [{"imagej": True}, {"ome": True}])
@pytest.mark.parametrize("channel_count", [2, 4])
def test_channels_that_are_neither_grey_nor_rgb_are_rejected(channel_count, file_options):
    options = {"metadata": {"axes": "CYX"}, "photometric": "minisblack"}
    content = encode_tiff((STACK[:channel_count, ..., 0], options), **file_options)
    with pytest.raises(InputError, match=f"a.tif .* declares {channel_count} channels"):
        decode_tiff(content)


def test_ome_series_in_other_files_is_not_opened():
    content = encode_tiff((STACK, {"metadata": {"axes": "TYXS"}}), ome=True)
    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        reference = '<TiffData><UUID FileName="b.tif">urn:uuid:1</UUID></TiffData></Pixels>'
        description = tiff.ome_metadata.replace("</Pixels>", reference)
    with pytest.warns(PredsegWarning, match="OME metadata of a.tif.* other files"):
        pages = decode_tiff(replace_tag(content, "ImageDescription", description))
    np.testing.assert_array_equal(pages, STACK)


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize(
    ("sample_types", "options"),
    [(["unassalpha"], GEOTIFF), (["assocalpha"], GEOTIFF), (["unspecified"] * 2, {})],
)
def test_data_bands_are_not_applied_as_opacity(sample_types, options, planarconfig):
    bands = np.dstack([RGB, OTHER_RGB[..., : len(sample_types)]])
    bands[:, :100, 3] = 0  # no-data area
    bands = bands if planarconfig == "contig" else bands.transpose(2, 0, 1)
    options = options | {
        "photometric": "rgb",
        "extrasamples": sample_types,
        "planarconfig": planarconfig,
    }
    with pytest.warns(PredsegWarning, match=f"Ignored {len(sample_types)} of the . bands of a.tif"):
        np.testing.assert_array_equal(decode_tiff(encode_tiff((bands, options))), [RGB])


@pytest.mark.parametrize(
    ("alpha", "options"), [(OTHER_RGB[..., 0], {}), (np.uint8(255) * (GREY > 99), GEOTIFF)]
)
def test_true_alpha_is_applied(alpha, options):
    rgba = np.dstack([RGB, alpha])
    [page] = decode_tiff(encode_tiff((rgba, options | {"extrasamples": ["unassalpha"]})))
    np.testing.assert_array_equal(page, convert_to_rgb(rgba, ""))
    assert (page != RGB).any()


def encode_damaged_tiff(defect):
    if defect == "missing frames":
        content = encode_tiff((STACK, {"metadata": {"axes": "TYXS"}}), ome=True)
        return content.replace(b'SizeT="4"', b'SizeT="5"')
    content = encode_tiff((RGB, NO_METADATA | {"rowsperstrip": 8, "compression": "zlib"}))
    if defect == "missing strips":
        return replace_tag(content, "ImageLength", 2 * len(RGB))
    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        offset = tiff.pages.first.tags["StripByteCounts"].valueoffset
    return content[:offset] + struct.pack("H", 0) + content[offset + 2 :]


@pytest.mark.parametrize("defect", ["missing frames", "missing strips", "empty strip"])
def test_corruption_that_tifffile_only_logs_is_an_error(defect):
    with pytest.raises(InputError, match=r"a\.tif cannot be read .* damaged or incomplete: [^<]+$"):
        decode_tiff(encode_damaged_tiff(defect))


def test_stack_with_fewer_frames_than_declared_warns():
    options = {"truncate": True, "metadata": {"axes": "TYXS"}}
    content = encode_tiff((STACK, options), imagej=True)[: -RGB.size]
    with pytest.warns(PredsegWarning, match=r"a\.tif may be damaged or incomplete[^<]+$"):
        np.testing.assert_array_equal(decode_tiff(content), [RGB])


def test_concurrent_reads_attribute_errors_to_the_correct_file():
    contents = [encode_damaged_tiff("empty strip"), encode_tiff((RGB, {}))] * 20
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(decode_tiff, content) for content in contents]
    assert [future.exception() is None for future in futures] == [False, True] * 20


def test_other_callers_of_tifffile_keep_their_log(log_records):
    tifffile.imread(io.BytesIO(encode_tiff((RGB, GEOTIFF))))
    assert "GDAL_NODATA" in log_records.pop().getMessage()
