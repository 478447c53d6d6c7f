"""Reading and writing files. Every test writes its own."""

import os
import subprocess
import sys
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from napari_vbseg.core.validation import InputError
from napari_vbseg.files.folders import find_inputs
from napari_vbseg.files.picture import Picture
from napari_vbseg.files.raw import RawLayout
from napari_vbseg.files.reading import read_metadata, read_picture, stored_images
from napari_vbseg.files.writing import write_picture

ENDINGS = [".ome.tif", ".ome.zarr"]


def noise(*shape, dtype="uint16"):
    return np.random.default_rng(0).integers(0, 120, shape).astype(dtype)


STACK = noise(6, 20, 24)
COLOUR = noise(40, 36, 3, dtype="uint8")


def assert_holds(picture, axes, data):
    assert picture.axes == axes
    np.testing.assert_array_equal(np.asarray(picture.data), data, strict=True)


def header(path):
    return stored_images(path)[0].read(False)


def said(picture):
    return " ".join(picture.notes)


@pytest.fixture
def tif(tmp_path):
    def write(data, name="a.tif", **options):
        tifffile.imwrite(tmp_path / name, data, **options)
        return tmp_path / name

    return write


@pytest.fixture
def all_large(monkeypatch):
    """Treat every file as one too large to load at once."""
    for module in ("tiffs", "lazy"):
        monkeypatch.setattr(f"napari_vbseg.files.{module}.PIECE_BYTES", 100)


@st.composite
def pictures(draw):
    extra = draw(st.lists(st.sampled_from("TCZ"), unique=True))
    axes = "".join(draw(st.permutations([*extra, "Y", "X"])))
    shape = [draw(st.integers(1, 4)) for _ in axes]
    dtype = draw(st.sampled_from(["uint8", "int8", "uint16", "int32", "float32", "float64"]))
    size = st.floats(1e-4, 1e4).map(lambda value: float(f"{value:.6g}"))
    spacing = (draw(size) if "Z" in axes else 1, draw(size), draw(size))
    unit = draw(st.sampled_from(["micrometer", "nanometer", "millimeter", "angstrom", None]))
    channels = shape[axes.index("C")] if "C" in axes else 0
    return Picture(
        noise(*shape, dtype=dtype),
        axes,
        None if unit is None and spacing == (1, 1, 1) else spacing,
        unit,
        draw(st.none() | size) if "T" in axes else None,
        ("DAPI", '<b>µ&"', "=1+1", "7")[:channels] if draw(st.booleans()) else (),
        channels == 3 and draw(st.booleans()),
    )


@pytest.mark.parametrize("ending", ENDINGS)
@given(picture=pictures())
def test_what_is_written_is_read_back(tmp_path_factory, ending, picture):
    path = tmp_path_factory.mktemp("round") / f"é 1{ending}"
    recipe = {"options": {"widths": [1.5, 2], "note": "<µ> & \"'\n"}, "none": None}
    write_picture(path, picture, metadata=recipe)
    back = read_picture(path)
    assert_holds(back, picture.axes, picture.data)
    assert {**vars(back), "data": None} == {**vars(picture), "data": None}
    assert read_metadata(path) == recipe


@pytest.mark.parametrize("ending", ENDINGS)
def test_unknown_axes_and_colour_survive_saving(tmp_path, ending):
    data = noise(2, 5, 8, 9, 3, dtype="uint8")
    write_picture(tmp_path / f"a{ending}", Picture(data, "??YXC", rgb=True))
    back = read_picture(tmp_path / f"a{ending}")
    assert_holds(back, "??YXC", data)
    assert back.rgb and back.spacing is None
    assert read_metadata(tmp_path / f"a{ending}") is None


@pytest.mark.parametrize("ending", ENDINGS)
def test_lazy_data_is_written_piece_by_piece(tmp_path, all_large, ending):
    data = noise(2, 37, 6, 7)
    source = zarr.create_array({}, data=data, chunks=(1, 5, 6, 7))
    write_picture(tmp_path / f"a{ending}", Picture(source, "CZYX"))
    assert_holds(read_picture(tmp_path / f"a{ending}"), "CZYX", data)


@pytest.mark.parametrize(
    ("dtype", "stored"), [(bool, "u1"), (">u2", "u2"), ("f2", "f4"), ("i8", "i4")]
)
def test_types_that_ome_lacks_keep_their_values(tmp_path, dtype, stored):
    data = noise(5, 6, dtype=dtype)
    write_picture(tmp_path / "a.ome.tif", Picture(data, "YX"))
    assert_holds(read_picture(tmp_path / "a.ome.tif"), "YX", data.astype(stored))


@pytest.mark.parametrize(
    ("name", "picture", "options", "cause"),
    [
        ("a.png", Picture(STACK, "ZYX"), {}, "must end in"),
        ("a.ome.tif", Picture(STACK / 2, "ZYX"), {"labels": True}, "whole numbers"),
        ("a.ome.tif", Picture(np.full((2, 2), 2**40), "YX"), {}, "beyond 32 bits"),
        ("a.ome.tif", Picture(STACK, "ZYX"), {"metadata": {"a": object()}}, "JSON"),
        ("a.ome.zarr", Picture(noise(*[2] * 6), "????YX"), {}, "five axes"),
        ("missing/a.ome.zarr", Picture(STACK, "ZYX"), {}, "could not be written"),
    ],
)
def test_what_cannot_be_written_is_refused(tmp_path, name, picture, options, cause):
    with pytest.raises(InputError, match=cause):
        write_picture(tmp_path / name, picture, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("ending", ENDINGS)
def test_nothing_is_overwritten_unasked(tmp_path, ending):
    path = tmp_path / f"a{ending}"
    write_picture(path, Picture(STACK, "ZYX"))
    with pytest.raises(InputError, match="already exists"):
        write_picture(path, Picture(STACK[0], "YX"))
    old = read_picture(path)
    write_picture(path, replace(old, data=old.data + 1), overwrite=True)
    assert_holds(read_picture(path), "ZYX", STACK + 1)


KILLED_MIDWAY = """
import os, signal, sys
import numpy as np
from napari_vbseg.files import reading
from napari_vbseg.files import writing
from napari_vbseg.files.picture import Picture

def one_slab(data, multiple=1):
    yield (slice(0, 2),), data[:2]
    os.kill(os.getpid(), signal.SIGKILL)

assert not {"dask", "zarr", "napari"} & set(sys.modules)
writing.slabs = one_slab
for path in sys.argv[1:]:
    if not os.fork():
        writing.write_picture(path, Picture(np.ones((4, 99, 99)), "ZYX"))
    assert os.wait()[1] == signal.SIGKILL
"""


@pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGKILL")
def test_a_killed_write_leaves_nothing_that_looks_finished(tmp_path):
    paths = [tmp_path / f"a{ending}" for ending in ENDINGS]
    subprocess.run([sys.executable, "-c", KILLED_MIDWAY, *paths], check=True)
    inputs, left = find_inputs(tmp_path)
    assert not inputs and [entry.name[0] for entry in left] == [".", "."]
    for path in paths:
        write_picture(path, Picture(STACK, "ZYX"))
    assert sorted(tmp_path.iterdir()) == paths


def test_a_big_endian_imagej_stack_has_its_axes_and_voxel_size(tif):
    data = noise(2, 5, 3, 8, 9)
    entries = {"axes": "TZCYX", "unit": "\\u00B5m", "spacing": 0.125, "finterval": 2, "tunit": "ms"}
    path = tif(data, imagej=True, byteorder=">", resolution=(50, 25), metadata=entries)
    assert_holds(read_picture(path), "TZCYX", data)
    for picture in (read_picture(path), header(path)):
        assert (picture.spacing, picture.unit) == ((0.125, 0.04, 0.02), "micrometer")
        assert (picture.interval, picture.notes) == (0.002, ())


def test_ome_sizes_in_mixed_units_are_brought_to_that_of_x(tif):
    sizes = {"PhysicalSizeZ": 300, "PhysicalSizeZUnit": "nm", "PhysicalSizeX": 0.1}
    picture = read_picture(tif(STACK, ome=True, metadata={"axes": "ZYX", **sizes}))
    assert (picture.spacing, picture.unit) == ((0.3, 0.1, 0.1), "micrometer")


@pytest.mark.parametrize(
    ("dots", "unit"),
    [(72, "inch"), (96, "inch"), (300, "inch"), (28.346, "centimeter"), (1, "inch")],
)
def test_a_printers_resolution_is_no_calibration(tif, dots, unit):
    assert read_picture(tif(STACK, resolution=(dots, dots), resolutionunit=unit)).spacing is None


def test_a_depth_that_the_file_lacks_is_assumed_aloud(tif):
    picture = read_picture(tif(STACK, resolution=(500, 500), resolutionunit="centimeter"))
    assert (picture.axes, picture.spacing, picture.unit) == ("?YX", (20, 20, 20), "micrometer")
    assert "No distance between planes" in said(picture)


def test_axes_that_a_file_does_not_state_are_unknown(tmp_path, tif):
    assert_holds(read_picture(tif(STACK, metadata=None)), "?YX", STACK)
    four_planes = tif(STACK[:4], photometric="rgb", planarconfig="separate")
    assert_holds(read_picture(four_planes), "?YX", STACK[:4])
    for plane in STACK:
        appended = tif(plane, "appended.tif", append=True)
    assert_holds(read_picture(appended), "?YX", STACK)
    for data, axes in [(STACK[None], "?YX"), (COLOUR, "YX?"), (COLOUR[..., :1], "YX")]:
        np.save(tmp_path / "a.npy", data)
        assert_holds(read_picture(tmp_path / "a.npy"), axes, data.squeeze())


def test_an_ome_tiff_in_several_files_needs_them_all(tif):
    planes = "".join(
        f'<TiffData FirstZ="{z}" PlaneCount="1"><UUID FileName="{z}.ome.tif">urn:uuid:{z}</UUID>'
        "</TiffData>"
        for z in range(3)
    )
    sizes = 'SizeX="24" SizeY="20" SizeZ="3" SizeC="1" SizeT="1" Type="uint16"'
    image = f'<Image><Pixels DimensionOrder="XYZCT" {sizes}>{planes}</Pixels></Image>'
    paths = [
        tif(
            STACK[z],
            f"{z}.ome.tif",
            description=f'<?xml version="1.0"?><OME UUID="urn:uuid:{z}">{image}</OME>',
            metadata=None,
        )
        for z in range(3)
    ]
    assert_holds(read_picture(paths[1]), "ZYX", STACK[:3])
    paths[2].unlink()
    with pytest.raises(InputError, match="lacks some of the planes"):
        read_picture(paths[0])


def test_of_several_images_the_largest_is_read_and_named(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(STACK[0, :5], metadata={"PhysicalSizeX": 9})
        file.write(STACK, metadata={"axes": "ZYX", "PhysicalSizeX": 2, "PhysicalSizeZ": 3})
    picture = read_picture(tmp_path / "a.ome.tif")
    assert_holds(picture, "ZYX", STACK)
    assert picture.spacing == (3, 2, 2) and "2 images: number 2" in said(picture)


@pytest.mark.parametrize(
    "options", [{"byteorder": ">"}, {"compression": "lzw", "rowsperstrip": 1}, {"tile": (16, 16)}]
)
def test_a_large_tiff_stays_in_its_file(tif, all_large, options):
    picture = read_picture(tif(STACK, **options))
    assert type(picture.data) is not np.ndarray
    np.testing.assert_array_equal(np.asarray(picture.data[2:, 3]), STACK[2:, 3])


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_colour_alpha_and_palettes(tmp_path, name):
    def through_file(image):
        image.save(tmp_path / name)
        picture = read_picture(tmp_path / name)
        assert picture.rgb == ("C" in picture.axes)
        return picture

    grey = COLOUR[..., 0]
    translucent = through_file(Image.fromarray(np.dstack([COLOUR, grey])))
    assert_holds(translucent, "YXC", COLOUR)
    assert "alpha" in said(translucent)
    for mode in ("RGB", "RGBA", "LA", "P"):
        assert_holds(through_file(Image.fromarray(grey).convert(mode)), "YX", grey)
    indexed = Image.fromarray(COLOUR).quantize(16)
    assert_holds(through_file(indexed), "YXC", np.asarray(indexed.convert("RGB")))
    assert header(tmp_path / name).data.shape == COLOUR.shape[:2]


def test_a_display_table_leaves_measured_values_alone(tif):
    data, table = STACK.astype("uint8"), noise(3, 256) * 257
    path = tif(data, imagej=True, colormap=table, metadata={"axes": "ZYX"})
    assert_holds(read_picture(path), "ZYX", data)


def test_deep_colour_keeps_its_bits_and_jpeg_is_read(tmp_path):
    deep = COLOUR.astype("uint16") * 301
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(deep))
    assert_holds(read_picture(tmp_path / "a.png"), "YXC", deep)
    Image.fromarray(COLOUR[..., 0]).save(tmp_path / "a.JPG", quality=100)
    assert np.abs(read_picture(tmp_path / "a.JPG").data - COLOUR[..., 0].astype(int)).max() <= 2


SAVERS = {
    "plain.tif": lambda path: tifffile.imwrite(path, STACK, metadata=None),
    "packed.tif": lambda path: tifffile.imwrite(path, STACK, metadata=None, compression="zlib"),
    "imagej.tif": lambda path: tifffile.imwrite(path, STACK, imagej=True),
    "one page.tif": lambda path: tifffile.imwrite(path, STACK, imagej=True, truncate=True),
    "a.ome.tif": lambda path: write_picture(path, Picture(STACK, "ZYX")),
    "a.png": Image.fromarray(COLOUR).save,
    "a.jpg": Image.fromarray(COLOUR).save,
    "a.npy": lambda path: np.save(path, STACK),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_file_cut_anywhere_is_refused_by_name(tmp_path, name):
    path = tmp_path / name
    SAVERS[name](path)
    whole = path.read_bytes()
    for length in (5, *np.linspace(0, len(whole) - 40, 25, dtype=int)):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=rf"{name} is (cut short|damaged|empty)"):
            read_picture(path)


def test_other_unreadable_inputs_name_their_cause(tmp_path):
    np.save(tmp_path / "complex.npy", STACK * 1j)
    np.save(tmp_path / "line.npy", np.arange(5))
    np.save(tmp_path / "objects.npy", np.array([[{}]]))
    for name in ("a.oib", "text.tif", "a.vol"):
        (tmp_path / name).write_text("hello, world")
    (tmp_path / "empty.zarr").mkdir()
    zarr.create_group(tmp_path / "plate.zarr")
    causes = {
        "complex.npy": "not real numbers",
        "line.npy": "holds no image",
        "objects.npy": "objects",
        "a.oib": "Export it as OME-TIFF",
        "text.tif": "not a TIFF",
        "a.vol": "Give its shape",
        "empty.zarr": "not a whole Zarr",
        "plate.zarr": "one image inside",
        "absent.tif": "does not exist",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            read_picture(tmp_path / name)


def test_ome_zarr_04_gives_its_finest_level_lazily(tmp_path):
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=2)
    group.create_array("fine", data=STACK, chunks=(1, 20, 24))
    group.create_array("coarse", data=STACK[:, ::2, ::2])
    levels = {"fine": [2, 0.5, 0.5], "coarse": [2, 1, 1]}
    multiscale = {
        "version": "0.4",
        "axes": [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"],
        "datasets": [
            {"path": path, "coordinateTransformations": [{"type": "scale", "scale": scale}]}
            for path, scale in levels.items()
        ],
        "coordinateTransformations": [{"type": "scale", "scale": [10, 10, 10]}],
    }
    group.attrs["multiscales"] = [multiscale]
    (tmp_path / "a.zarr" / "fine" / "5.0.0").write_bytes(b"damaged")
    picture = read_picture(tmp_path / "a.zarr")
    assert (picture.axes, picture.spacing, picture.unit) == ("ZYX", (20, 5, 5), "nanometer")
    np.testing.assert_array_equal(np.asarray(picture.data[:5]), STACK[:5])
    with pytest.raises(InputError, match=r"a\.zarr is damaged"):
        np.asarray(picture.data)


@pytest.fixture
def raw_file(tmp_path):
    path = tmp_path / "scan.RAW"
    path.write_bytes(b"h" * 7 + STACK.astype(">u2").tobytes())
    return path


def test_a_raw_volume_is_a_read_only_memory_map(raw_file):
    picture = read_picture(raw_file, raw=RawLayout(STACK.shape, np.uint16, "big", 7))
    assert_holds(picture, "ZYX", STACK.astype(">u2"))
    assert isinstance(picture.data, np.memmap) and not picture.data.flags.writeable


@pytest.mark.parametrize(
    ("layout", "advice"),
    [
        (RawLayout(STACK.shape, "float32", header=7), r"11,527\..*uint16 or int16, or 3 slices"),
        (RawLayout(STACK.shape, "uint16"), r"5,760\..*a header of 7 bytes"),
        (RawLayout((6, 21, 24), "uint16"), r"6,048\. Check the width.*cut short"),
    ],
)
def test_a_wrong_size_is_explained(raw_file, layout, advice):
    with pytest.raises(InputError, match=f"has 5,767 bytes.*need {advice}"):
        read_picture(raw_file, raw=layout)


@pytest.mark.parametrize(
    "change", [{"shape": (5,)}, {"shape": (0, 5)}, {"dtype": "u9"}, {"header": -1}]
)
def test_an_impossible_layout_is_refused(change):
    with pytest.raises(InputError, match="must be"):
        RawLayout(**{"shape": (2, 3, 4), "dtype": "uint8", **change})


VOLUME = noise(11, 8, 9)


@pytest.fixture
def slices(tmp_path, tif):
    for number, plane in enumerate(VOLUME, 1):
        name = f"pièce 7 z{number}.{'TIF' if number % 2 else 'tif'}"
        tif(plane, name, resolution=(500, 500), resolutionunit="centimeter")
    return tmp_path


def test_slices_are_one_volume_in_natural_order_without_strays(slices, tif):
    for name in ("scan.log", "._pièce 7 z1.TIF", "broken.png"):
        (slices / name).write_text("no image")
    tif(VOLUME[0, :4], "thumbnail.tif")
    tif(VOLUME[0], "pièce 7 z_preview.tif")
    picture = read_picture(slices)
    assert_holds(picture, "ZYX", VOLUME)
    assert not isinstance(picture.data, np.ndarray)
    assert (picture.spacing, picture.unit) == ((20, 20, 20), "micrometer")
    for word in ("scan.log", "._pi", "broken.png", "thumbnail", "preview", "No distance"):
        assert word in said(picture)
    inputs, skipped = find_inputs(slices)
    assert [path.name[9:-4] for path in inputs[1:12]] == [str(number) for number in range(1, 12)]
    assert [path.name for path in skipped] == ["._pièce 7 z1.TIF", "scan.log"]


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda path: path.unlink(), "gap between pièce 7 z3.TIF and pièce 7 z5.TIF"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "z4.tif is cut short"),
        (lambda path: tifffile.imwrite(path, VOLUME[0, :4]), "z4.tif is named like.*4 x 9"),
        (lambda path: tifffile.imwrite(path, VOLUME[0] / 2), "z4.tif is named like.*float64"),
        (lambda path: path.rename(path.with_name("pièce 8 z4.tif")), "more than one series"),
    ],
)
def test_a_spoilt_series_gives_no_volume(slices, harm, cause):
    harm(slices / "pièce 7 z4.tif")
    with pytest.raises(InputError, match=cause):
        read_picture(slices)


def test_two_series_in_a_folder_are_refused(slices, tif):
    for number, plane in enumerate(VOLUME):
        tif(plane, f"other{number}.tif")
    with pytest.raises(InputError, match="more than one series"):
        read_picture(slices)


def test_colour_slices_have_channels_unless_they_are_grey(tmp_path):
    grey = np.repeat(COLOUR[..., :1], 3, axis=2)
    for number in range(5):
        Image.fromarray(grey).save(tmp_path / f"{number}.bmp")
    assert_holds(read_picture(tmp_path), "ZYX", np.stack([grey[..., 0]] * 5))
    Image.fromarray(COLOUR).save(tmp_path / "1.bmp")
    with pytest.raises(InputError, match=r"1\.bmp is 40 x 36 x 3"):
        np.asarray(read_picture(tmp_path).data)
    Image.fromarray(COLOUR).save(tmp_path / "2.bmp")
    assert_holds(read_picture(tmp_path), "ZYXC", np.stack([grey, COLOUR, COLOUR, grey, grey]))
