"""Layers as pictures, napari's writers, and the CT import widget."""

import numpy as np
import pytest
import tifffile
import zarr
from napari.layers import Image, Labels, Layer
from ome_sets import write_positions

from napari_vbseg.files.reading import read_metadata, read_picture
from napari_vbseg.plugin.layer_functions import denoise_layer
from napari_vbseg.plugin.layer_pictures import picture_of
from napari_vbseg.plugin.writer import write_ome_tiff

DATA = np.random.default_rng(0).integers(0, 200, (2, 5, 40, 36), np.uint16)
STACK = DATA[0]
CALIBRATION = {"scale": (0.5, 0.2, 0.1), "units": ("um",) * 3, "axis_labels": ("z", "y", "x")}


def described(layer):
    picture = picture_of(layer)
    return picture.axes, picture.spacing, picture.unit, picture.interval


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({}, ("??YX", None, None, None)),
        ({"axis_labels": ("Time", "Channel", "a", "b")}, ("TCYX", None, None, None)),
        (
            {"axis_labels": ("y", "x", "Z", "c"), "scale": (2, 3, 4, 1)},
            ("YXZC", (4, 2, 3), None, None),
        ),
        ({"axis_labels": ("z", "z", "y", "x")}, ("??YX", None, None, None)),
        ({"units": ("mm",) * 4}, ("??YX", (1, 1, 1), "millimeter", None)),
        (
            {"units": ("ms", "um", "nm", "nm"), "scale": (50, 0.3, 90, 90), "translate": (7,) * 4},
            ("TZYX", (300, 90, 90), "nanometer", 0.05),
        ),
        ({"affine": np.diag([1, 4, 2, 2, 1]), "rotate": 30}, ("??YX", (4, 2, 2), None, None)),
    ],
)
def test_roles_and_voxel_size_come_from_the_layer(state, expected):
    assert described(Image(DATA, **state)) == expected


def test_colour_and_multiscale_layers():
    colours = np.moveaxis(STACK[:4], 0, -1)
    picture = picture_of(Image([colours, colours[::2, ::2]], rgb=True))
    assert (picture.axes, picture.rgb) == ("YXC", True)
    np.testing.assert_array_equal(picture.data, colours[..., :3])


def test_what_naparis_reader_drops_comes_from_the_file(model, tmp_path):
    entries = {"axes": "TZYX", "unit": "um", "spacing": 0.5, "finterval": 3}
    tifffile.imwrite(tmp_path / "a.tif", DATA, imagej=True, resolution=(10, 10), metadata=entries)
    (layer,) = model.open(tmp_path / "a.tif", plugin="napari")
    assert described(layer) == ("TZYX", (0.5, 0.1, 0.1), "micrometer", 3)
    layer.scale = (1, 4, 2, 2)
    assert described(layer) == ("TZYX", (4, 2, 2), None, 3)
    layer.scale, layer.data = (1, 1, 1, 1), DATA[..., ::2, ::2]
    assert described(layer) == ("??YX", None, None, None)


def test_a_layer_of_palette_indices_says_so(model, tmp_path):
    palette = np.resize(STACK * 257, (3, 256))
    tifffile.imwrite(tmp_path / "a.tif", STACK[0].astype("uint8"), colormap=palette)
    (layer,) = model.open(tmp_path / "a.tif", plugin="napari")
    assert "palette" in picture_of(layer).notes[0]


@pytest.mark.parametrize("unit", ["um", "mm", "angstrom"])
@pytest.mark.parametrize(
    ("name", "reader"), [("a.ome.tif", "napari-tiff"), ("a.ome.zarr", "napari-ome-zarr")]
)
def test_other_plugins_open_a_saved_layer_at_its_scale(model, tmp_path, name, reader, unit):
    state = {**CALIBRATION, "units": (unit,) * 3, "metadata": {"vbseg": {"output": "restored"}}}
    saved = model.add_image(STACK, **state)
    model.layers.save(str(tmp_path / name))
    (opened,) = model.open(tmp_path / name, plugin=reader)
    for size, own, wanted in zip(opened.scale, opened.units, saved.scale, strict=True):
        assert (size * own).to(unit).magnitude == pytest.approx(wanted)
    assert opened.axis_labels == ("z", "y", "x")
    np.testing.assert_array_equal(np.asarray(picture_of(opened).data), STACK)
    assert read_metadata(tmp_path / name) == {"output": "restored"}


@pytest.mark.parametrize("ending", [".ome.tif", ".ome.zarr"])
def test_several_layers_get_a_file_each_and_replace_nothing(model, tmp_path, ending):
    model.add_image(STACK, name="../Scan", **CALIBRATION)
    model.add_labels(STACK.astype(int) * 1000, name="scan", **CALIBRATION)
    paths = [tmp_path / f"all_{name}{ending}" for name in ("Scan", "scan_2")]
    assert model.layers.save(str(tmp_path / f"all{ending}")) == list(map(str, paths))
    labels = read_picture(paths[1])
    np.testing.assert_array_equal(np.asarray(labels.data), model.layers[1].data)
    assert labels.spacing == CALIBRATION["scale"]
    model.layers[0].name = "new"
    model.layers[1].name = "scan 2"
    with pytest.raises(OSError, match="already exists"):
        model.layers.save(str(tmp_path / f"all{ending}"))
    assert set(tmp_path.iterdir()) == set(paths)


def test_only_the_file_that_the_dialog_asked_about_is_replaced(tmp_path):
    def save(name, data):
        return write_ome_tiff(str(tmp_path / name), [Image(data).as_layer_data_tuple()])

    assert save("a", STACK) == save("a.ome.tif", STACK[0]) == [str(tmp_path / "a.ome.tif")]
    save("a.ome.zarr", STACK)
    for name in ("a", "a.tif", "a.ome.zarr"):
        with pytest.raises(OSError, match="already exists"):
            save(name, STACK)
    assert read_picture(tmp_path / "a.ome.tif").axes == "YX"


@pytest.fixture
def importer(viewer):
    return viewer.window.add_plugin_dock_widget("napari-vbseg", "Import CT volume")[1]


@pytest.fixture
def press(importer, run):
    return lambda: run(importer)


def test_a_raw_volume_is_imported_once_its_layout_is_right(viewer, importer, press, tmp_path):
    assert "Choose a file" in press()
    (tmp_path / "<b>scan.vol").write_bytes(bytes(12) + STACK.astype(">u2").tobytes())
    importer.file.value = tmp_path / "<b>scan.vol"
    assert "Width must be a whole number" in press()
    importer.columns.value, importer.rows.value, importer.slices.value = "36", "40", "5"
    assert "a header of 12 bytes" in press()
    importer.header.value, importer.byte_order.value, importer.pixel.value = "12", "big", "-1"
    assert "Pixel size must be positive" in press()
    assert not viewer.layers
    importer.pixel.value, importer.depth.value, importer.unit.value = "0.02", "0.05", "millimeter"
    assert press() == "Done. Imported 5 slices, 36 wide and 40 high."
    (layer,) = viewer.layers
    assert described(layer) == ("ZYX", (0.05, 0.02, 0.02), "millimeter", None)
    assert layer.axis_labels == ("z", "y", "x") and not isinstance(layer.data, np.ndarray)
    np.testing.assert_array_equal(np.asarray(layer.data), STACK, strict=True)
    assert importer.native.minimumSizeHint().height() < 600


def test_slices_are_imported_with_the_pixel_size_they_state(viewer, importer, press, tmp_path):
    for number, plane in enumerate(STACK, 8):
        options = {"resolution": (500, 500), "resolutionunit": "centimeter"}
        tifffile.imwrite(tmp_path / f"s{number}.tif", plane, **options)
    (tmp_path / "scan.log").write_text("settings")
    importer.kind.value, importer.folder.value = "Folder of slices", tmp_path
    importer.depth.value = "50"
    message = press()
    assert "scan.log" in message and "No distance" not in message
    assert described(viewer.layers[0]) == ("ZYX", (50, 20, 20), "micrometer", None)
    np.testing.assert_array_equal(np.asarray(viewer.layers[0].data), STACK)


GEOMETRIES = {
    "placed": {**CALIBRATION, "translate": (3, -7.5, 100)},
    "turned": {**CALIBRATION, "translate": (0, 1, 2), "rotate": 25, "scale": (0.5, -0.2, 0.1)},
    "in pixels": {"translate": (0, 20, 5)},
}


@pytest.mark.parametrize("ending", [".ome.tif", ".ome.zarr"])
@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("kind", ["image", "labels"])
def test_a_saved_layer_opens_as_it_was(model, tmp_path, ending, geometry, kind):
    saved = getattr(model, f"add_{kind}")(STACK, name="<b>é", **GEOMETRIES[geometry])
    saved.save(str(tmp_path / f"a{ending}"), plugin="napari-vbseg")
    model.layers.clear()
    (opened,) = model.open(tmp_path / f"a{ending}", plugin="napari-vbseg")
    assert (type(opened), opened.name, opened.units) == (type(saved), saved.name, saved.units)
    np.testing.assert_array_equal(np.asarray(opened.data), STACK, strict=True)
    np.testing.assert_allclose(opened.data_to_world((1, 2, 3)), saved.data_to_world((1, 2, 3)))
    assert described(opened) == described(saved)


def test_the_position_is_where_other_programs_look_for_it(model, tmp_path):
    saved = model.add_image(STACK, **GEOMETRIES["placed"])
    for ending in (".ome.tif", ".ome.zarr"):
        saved.save(str(tmp_path / f"a{ending}"), plugin="napari-vbseg")
    (image,) = zarr.open_group(tmp_path / "a.ome.zarr").attrs["ome"]["multiscales"]
    assert image["datasets"][0]["coordinateTransformations"][1]["translation"] == [3, -7.5, 100]
    xml = tifffile.xml2dict(tifffile.tiffcomment(tmp_path / "a.ome.tif"))
    plane = xml["OME"]["Image"]["Pixels"]["Plane"][2]
    assert [plane[f"Position{role}"] for role in "ZYX"] == [4, -7.5, 100]


def test_saving_keeps_what_only_the_layers_file_knew(model, tmp_path):
    entries = {"axes": "TYX", "PhysicalSizeX": 0.2, "PhysicalSizeY": 0.2, "TimeIncrement": 5}
    tifffile.imwrite(tmp_path / "a.ome.tif", STACK, metadata=entries)
    model.open(tmp_path / "a.ome.tif", plugin="napari")
    model.layers.save(str(tmp_path / "b.ome.tif"), plugin="napari-vbseg")
    (opened,) = model.open(tmp_path / "b.ome.tif", plugin="napari-vbseg")
    assert described(opened) == ("TYX", (1, 0.2, 0.2), "micrometer", 5)
    assert opened.scale.tolist() == [1, 0.2, 0.2]


def test_naparis_own_reader_opens_saved_labels_as_labels(model, tmp_path):
    model.add_labels(STACK, **CALIBRATION).save(str(tmp_path / "a.ome.tif"), plugin="napari-vbseg")
    (opened,) = model.open(tmp_path / "a.ome.tif", plugin="napari")
    assert isinstance(opened, Labels) and described(opened)[1] == CALIBRATION["scale"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"units": ("mm",) * 3}, ("ZYX", (0.5, 0.2, 0.1), "millimeter", None)),
        ({"affine": np.diag([2, 2, 2, 1])}, ("ZYX", (1, 0.4, 0.2), "micrometer", None)),
        ({"axis_labels": tuple("tyx")}, ("TYX", (1, 0.2, 0.1), "micrometer", None)),
    ],
)
def test_a_correction_on_a_result_layer_counts(change, expected):
    layer = Layer.create(*denoise_layer(Image(STACK[:, :9, :9], **CALIBRATION))[-1])
    for name, value in change.items():
        setattr(layer, name, value)
    assert described(layer) == expected


def test_the_reader_opens_every_position_and_napari_is_said_not_to(model, tmp_path):
    write_positions(tmp_path)
    (own,) = model.open(tmp_path / "Pos3.ome.tif", plugin="napari-vbseg")
    assert (own.data.min() > 2900, own.scale.tolist()) == (True, [2, 0.3, 0.3])
    (first,) = model.open(tmp_path / "Pos3.ome.tif", plugin="napari")
    assert first.data.max() < 1300 and "VBSeg reader" in picture_of(first).notes[0]
    write_positions(tmp_path, "companion")
    layers = model.open(tmp_path / "set.companion.ome", plugin="napari-vbseg")
    assert [layer.name for layer in layers] == ["Pos1", "Pos2", "Pos3 [1]"]
