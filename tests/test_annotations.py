"""Masks and strokes land where the user sees them."""

import numpy as np
import pytest
import tifffile
import xarray
from hypothesis import given
from hypothesis import strategies as st
from napari.layers import Image, Labels, Shapes
from ome_sets import QUICK, block, scale, write_zarr
from PIL import Image as Bitmap
from scipy import ndimage

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.plugin.layer_functions import segment_layer
from napari_vbseg.plugin.layer_pictures import picture_of
from napari_vbseg.plugin.masks import drawn
from napari_vbseg.workflow.annotations import aligned

IMAGE, NO_BLUR = block(), np.ones((1, 1))
TOP = np.arange(32)[:, None] + np.zeros(32, int) < 12


def labels_of(layer, **keywords):
    return segment_layer(layer, NO_BLUR, n_classes=2, **keywords)[1][0]


def rows(first, last):
    return np.roll(np.arange(32) <= last - first, first)[:, None].repeat(32, 1)


MICRONS = {"scale": (0.5, 0.5), "units": ("um", "um")}


@pytest.mark.parametrize(
    ("image", "painted", "geometry", "expected"),
    [
        ({}, TOP, {"translate": (15, 0)}, rows(15, 26)),
        ({"translate": (-4, 0)}, TOP, {}, rows(4, 15)),
        ({}, TOP[::2, ::2], {"scale": (2, 2), "translate": (0.5, 0.5)}, TOP),
        (
            MICRONS,
            TOP,
            {"scale": (500, 500), "units": ("nm",) * 2, "translate": (3000, 0)},
            rows(6, 17),
        ),
        ({}, TOP, {"scale": (-1, 1), "translate": (31, 0)}, rows(20, 31)),
        ({}, TOP, {"rotate": 90, "translate": (31, 0)}, TOP.T),
        ({"rotate": 30, **MICRONS}, TOP, {"rotate": 30, **MICRONS}, TOP),
        ({}, TOP[None, None], {}, TOP),
        ({}, np.pad(TOP, (0, 9)), {}, TOP),
    ],
    ids=[
        "shifted",
        "image shifted",
        "binned",
        "nm",
        "flipped",
        "turned",
        "both turned",
        "spare axes",
        "larger",
    ],
)
def test_a_labels_layer_counts_where_it_is_shown(image, painted, geometry, expected):
    mask = Labels(painted.astype("u1"), **geometry)
    np.testing.assert_array_equal(labels_of(Image(IMAGE, **image), mask=mask) > 0, expected)


@given(
    shift=st.tuples(*[st.floats(-4, 4)] * 3),
    sizes=st.tuples(*[st.floats(0.6, 2)] * 3),
    angle=st.floats(-40, 40),
)
def test_each_voxel_gets_the_number_that_napari_shows_over_it(shift, sizes, angle):
    numbers = np.random.default_rng(0).integers(1, 9, (12, 14, 16))
    strokes = Labels(numbers, scale=sizes, translate=np.add(shift, 0.013), rotate=angle)
    image = Image(np.zeros((7, 8, 9)), scale=(2, 1, 1), translate=(1, 3, 2), rgb=False)
    placed = drawn(strokes, image, picture_of(image), "strokes")
    for index in np.ndindex(3, 8, 9):
        at = np.round(strokes.world_to_data(image.data_to_world(index))).astype(int)
        is_over = np.all((at >= 0) & (at < numbers.shape))
        assert placed[index] == (numbers[tuple(at)] if is_over else 0)


def test_strokes_shapes_and_a_drawing_beside_the_image():
    image, dab = Image(IMAGE, **MICRONS), np.full((2, 2), 2)
    labels = labels_of(image, scribbles=Labels(dab, translate=(14, 1), **MICRONS))
    assert (labels[28:30, 2:4] == 2).all() and (labels[:2, :2] == 1).all()
    corners = np.array([[[-200, -200], [5700, 17000]]])
    shapes = Shapes(corners, shape_type="rectangle", units=("nm", "nm"))
    np.testing.assert_array_equal(labels_of(image, mask=shapes) > 0, TOP)
    with pytest.raises(vb.InputError, match="lies over"):
        labels_of(image, scribbles=Labels(dab, translate=(99, 0)))


@given(
    own=st.permutations("TZYX"),
    theirs=st.permutations("TZYX"),
    lacks=st.sampled_from(["", "T", "Z"]),
)
def test_named_axes_are_matched_by_name_even_in_a_cube(own, theirs, lacks):
    whole = xarray.DataArray(np.random.default_rng(0).random((4,) * 4), dims=list("TZYX"))
    mask = whole.transpose(*theirs).isel(dict.fromkeys(lacks, 0))
    picture = vb.Picture(whole.transpose(*own).data, "".join(own))
    placed = aligned(vb.Picture(mask.data, "".join(mask.dims)), picture, "mask", picture.axes)
    np.testing.assert_array_equal(placed, mask.expand_dims(list(lacks)).transpose(*own))


def test_a_mask_file_follows_its_own_axes_or_is_refused(vbseg):
    write_zarr("in/a.zarr", block(32).T, "xyz", scale(1, 1, 1))
    mask = np.broadcast_to(TOP[:, :1, None], (32,) * 3).astype("u1")
    tifffile.imwrite("named.ome.tif", mask[None, None], metadata={"axes": "TCZYX"})
    vbseg("segment", "in", "-o", "out", *QUICK, "--mask", "named.ome.tif")
    np.testing.assert_array_equal(tifffile.imread("out/a_labels.ome.tif") > 0, mask)
    tifffile.imwrite("plain.tif", mask)
    said = vbseg("segment", "in", "-o", "other", *QUICK, "--mask", "plain.tif", status=1)
    assert "does not name its axes" in said


def test_a_mask_that_was_saved_elsewhere_is_not_moved_onto_the_image(vbseg, model):
    tifffile.imwrite("in/a.tif", IMAGE)
    model.add_labels(TOP.astype("u1"), translate=(20, 0)).save("m.ome.tif", plugin="napari-vbseg")
    assert "starts at" in vbseg("segment", "in", "-o", "out", "--mask", "m.ome.tif", status=1)


@pytest.mark.parametrize("name", ["s.png", "s.tif"])
def test_a_palette_only_shows_the_class_numbers(vbseg, name):
    tifffile.imwrite("in/a.tif", IMAGE)
    strokes = TOP.astype("u1")
    strokes[8:, 8:24], strokes[:2, :2] = 2 * TOP[8:, 8:24], 2
    indexed = Bitmap.fromarray(strokes)
    indexed.putpalette([255, 255, 255, 128, 0, 0, 0, 0, 0])
    indexed.save(name)
    vbseg("segment", "in", "-o", "out", *QUICK, "--scribbles", name, "--mask", name)
    np.testing.assert_array_equal(tifffile.imread("out/a_labels.ome.tif"), strokes)
    indexed.convert("RGB").save(name)
    assert "colour image" in vbseg("segment", "in", "-o", "x", "--scribbles", name, status=2)


@pytest.mark.parametrize("tile_shape", [None, (16, 32)])
def test_the_functions_take_spare_axes_and_xarrays(tile_shape):
    image, mask = xarray.DataArray(IMAGE, dims=("y", "x")), TOP[None, :, :, None]
    result = vb.segment(
        image, NO_BLUR, n_classes=2, mask=mask, scribbles=0 * mask, tile_shape=tile_shape
    )
    np.testing.assert_array_equal(result.labels, TOP * (1 + (IMAGE > 200)))
    assert vb.measure_objects(result, image=image).table["area"].tolist() == [64]


@pytest.mark.parametrize("is_lazy", [False, True])
def test_an_xarray_layer_names_its_axes(is_lazy):
    movie, mask = xarray.DataArray(block(2), dims=("time", "y", "x")), xarray.DataArray(TOP * 1)
    layer = Image(movie.chunk() if is_lazy else movie)
    assert picture_of(layer).axes == "TYX"
    np.testing.assert_array_equal(labels_of(layer, mask=Labels(mask)) > 0, [TOP] * 2)


def test_a_stroke_on_a_colour_image_takes_effect(viewer, dock, run, settle):
    viewer.add_image(np.dstack([IMAGE // 2, IMAGE // 3, block(seed=1) // 4]).astype("u1"), name="a")
    widget = dock("Restore and segment")
    widget.blur.mode.value, widget.materials.value = "None", 2
    run(widget)
    widget.corrections.paint_button.native.click()
    strokes = viewer.layers["a strokes"]
    settle(widget, lambda: strokes.paint((28, 3), 2))
    labels = viewer.layers["a labels"].data
    assert (labels[strokes.data > 0] == 2).all()
    np.testing.assert_array_equal(labels[:24], 1 + (IMAGE[:24] > 200))


def test_a_stroke_that_needs_a_run_says_so(viewer, dock, run, qtbot):
    viewer.add_image(block(2), name="a", axis_labels=tuple("tyx"))
    widget = dock("Restore and segment")
    widget.blur.mode.value, widget.materials.value = "None", 2
    run(widget)
    widget.corrections.paint_button.native.click()
    viewer.layers["a strokes"].paint((0, 28, 3), 2)
    qtbot.waitUntil(lambda: widget.status.value == "Press Run to apply the strokes.")


def test_a_stroke_on_one_dim_cell_finds_the_others_in_colour():
    grey, truth, dim = phantoms.unequal_bodies()
    channels = [
        grey,
        0.5 * grey + np.random.default_rng(0).normal(0, grey[:4].std() / 4, grey.shape),
    ]
    strokes = np.zeros(grey.shape, int)
    y, x = np.unravel_index(ndimage.distance_transform_edt(dim).argmax(), dim.shape)
    strokes[y - 2 : y + 2, x - 2 : x + 2] = 2
    first, _ = vb.segment_channels(channels, n_classes=2, scribbles=strokes)
    assert np.mean((first.labels == 2) != (truth > 0)) < 0.02
    assert np.mean(first.labels[dim] == 2) > 0.85


@pytest.mark.parametrize("name", ["white.png", "black.png", "lossy.jpg"])
def test_a_mask_from_a_paint_program(vbseg, name):
    tifffile.imwrite("in/a.tif", IMAGE)
    painted, colour = np.uint8(255) * TOP, np.full(TOP.shape, 255 * (name == "white.png"), "u1")
    Bitmap.fromarray(np.dstack([colour] * 3 + [painted]) if "png" in name else painted).save(name)
    vbseg("segment", "in", "-o", "out", *QUICK, "--mask", name)
    np.testing.assert_array_equal(vb.read_picture("out/a_labels.ome.tif").data > 0, TOP)


def test_strokes_in_a_lossy_format_are_refused(vbseg):
    tifffile.imwrite("in/a.tif", IMAGE)
    Bitmap.fromarray(TOP.astype("u1")).save("strokes.jpg")
    assert "JPEG" in vbseg("segment", "in", "-o", "out", "--scribbles", "strokes.jpg", status=2)


def test_a_function_pairs_the_axes_of_xarrays_by_name():
    image, mask = xarray.DataArray(IMAGE, dims=("y", "x")), xarray.DataArray(TOP.T, dims=("x", "y"))
    np.testing.assert_array_equal(
        vb.segment(image, NO_BLUR, n_classes=2, mask=mask).labels > 0, TOP
    )


def test_a_mask_layer_may_have_a_last_axis_of_length_one():
    np.testing.assert_array_equal(labels_of(Image(IMAGE), mask=Labels(TOP[..., None])) > 0, TOP)
