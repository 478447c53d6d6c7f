"""The tutorials' workflows, axes and recipes, through the real widgets."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage
from typer.testing import CliRunner

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.cli import app

PSF = vb.gaussian_psf(1.2)
SCENE = phantoms.simulate(phantoms.mosaic((80, 96), 3, 6), PSF, 0.05)


def segmenter(dock, materials):
    widget = dock("Restore and segment")
    widget.blur.mode.value, widget.materials.value = "Gaussian", materials
    widget.blur.width.value = str(2.83 * widget.calibration.spacing[-1])
    return widget


def click_row(qtbot, table, row):
    from qtpy.QtCore import Qt

    place = table.native.visualRect(table.model.index(row, 0)).center()
    qtbot.mouseClick(table.native.viewport(), Qt.MouseButton.LeftButton, pos=place)


def test_counting_objects_after_correcting_them(
    viewer, dock, run, settle, qtbot, file_dialog, tmp_path
):
    (image,) = viewer.open_sample("napari-vbseg", "bright_and_dim")
    _, truth, dim = phantoms.unequal_bodies()
    widget = segmenter(dock, 2)
    run(widget)
    labels = viewer.layers["cells labels"]
    assert np.mean(labels.data[dim] == 2) < 0.5

    widget.corrections.paint_button.native.click()
    strokes = viewer.layers.selection.active
    assert (strokes.name, strokes.mode, strokes.selected_label) == ("cells strokes", "paint", 2)
    centre = np.unravel_index(ndimage.distance_transform_edt(dim).argmax(), dim.shape)
    settle(widget, lambda: strokes.paint(centre, 2))
    assert np.mean(labels.data[dim] == 2) > 0.85
    assert viewer.layers.selection.active is strokes
    settle(widget, strokes.undo)
    assert np.mean(labels.data[dim] == 2) < 0.5
    settle(widget, strokes.redo)
    settle(widget, lambda: widget.classes.table.item(1, 0).setText("=cell"))

    measure = dock("Measure")
    assert f"{truth.max()} objects" in run(measure)
    objects = viewer.layers["cells labels objects"]
    assert objects.features["area"].sum() == pytest.approx(np.sum(truth > 0) * 0.25, rel=0.08)
    measure.listing.table.native.sortByColumn(
        measure.listing.table.model.titles.index("area (µm²)"),
        measure.listing.table.native.horizontalHeader().sortIndicatorOrder(),
    )
    click_row(qtbot, measure.listing.table, 0)
    smallest = objects.features.loc[objects.features["area"].idxmin()]
    assert viewer.scene.camera.center[1:] == pytest.approx(
        (smallest["centroid_y"], smallest["centroid_x"])
    )
    assert objects.selected_label == smallest["index"]

    gone = tuple(image.world_to_data(viewer.scene.camera.center).round().astype(int))
    labels.brush_size = 1
    settle(measure, lambda: labels.data_setitem(np.nonzero(objects.data == objects.data[gone]), 1))
    assert len(objects.features) == truth.max() - 1
    settle(measure, lambda: objects.data_setitem(np.nonzero(objects.data == 2), 1))
    assert list(objects.features["index"][:2]) == [1, 3] and 2 not in objects.data

    file_dialog(tmp_path / "cells.csv")
    measure.listing.csv_button.native.click()
    table = pd.read_csv(tmp_path / "cells.csv")
    assert len(table) == truth.max() - 2
    assert set(table["class_name"]) == {"'=cell"} and set(table["unit"]) == {"µm"}


@pytest.mark.parametrize("is_segmented", [False, True])
def test_pores_that_are_erased_or_painted_count_as_they_are_left(
    viewer, dock, run, settle, is_segmented
):
    classes = np.full((60, 60), 2)
    classes[10:18, 10:18] = classes[40:46, 40:46] = 1
    if is_segmented:
        viewer.add_image(classes + np.random.default_rng(0).normal(0, 0.05, (60, 60)), name="a")
        run(segmenter(dock, 2))
    else:
        viewer.add_labels(classes, name="a labels")
    measure = dock("Measure")
    measure.kind.value = "Porosity"
    run(measure)
    pores = viewer.layers["a labels pores"]
    second, edited = np.count_nonzero(pores.data == 2), pores.data * (pores.data == 2)
    edited[30:33, 10:13] = 7
    settle(measure, lambda: setattr(pores, "data", edited))
    (found,) = measure.result.porosity.values()
    assert found.total == (second + 9) / 3600
    assert dict(zip(pores.features["index"], pores.features["area"], strict=True)) == {
        2: second,
        7: 9,
    }
    run(measure)
    np.testing.assert_array_equal(pores.data, edited)


def test_measure_turns_to_the_labels_of_a_rerun(viewer, dock, run):
    viewer.add_image(phantoms.box_blur_scene(64).image, name="a")
    widget = segmenter(dock, 2)
    run(widget)
    measure = dock("Measure")
    viewer.layers["a labels"].data[:3, :3] = 0
    run(widget)
    assert measure.input.layer is viewer.layers["a labels [1]"]


def test_the_porosity_of_a_cylinder_and_its_report(viewer, dock, run, file_dialog, tmp_path):
    scene = phantoms.cylinder_scene((28, 56, 56), 0.03)
    part = scene.part
    viewer.add_image(scene.image, name="part", scale=(10,) * 3, units=("um",) * 3)
    widget = segmenter(dock, 2)
    run(widget)
    measure = dock("Measure")
    measure.kind.value = "Porosity"
    run(measure)
    (found,) = measure.result.porosity.values()
    assert found.total == pytest.approx(np.mean(scene.labels[part] == 1), rel=0.15)
    assert np.mean((viewer.layers["part labels part"].data > 0) != part) < 0.02
    assert "95% interval" in measure.panels.porosity.figures.value
    assert "distance to surface (µm)" in measure.listing.table.model.titles
    assert len(measure.panels.porosity.profile.curve.xData) == 28
    file_dialog(tmp_path / "part.html")
    measure.panels.porosity.report_button.native.click()
    assert "Porosity of part labels" in (tmp_path / "part.html").read_text(encoding="utf-8")


def test_inspecting_and_merging_classes(viewer, dock, run, settle):
    viewer.add_image(SCENE.image, name="scan", scale=(2, 2), translate=(100, 0))
    widget = segmenter(dock, 3)
    widget.model.value = "auto"
    run(widget)
    result, table = widget.result, widget.classes.table
    assert len(widget.model_comparison.curve.yData) == 4
    assert [float(table.item(k, 1).text()) for k in range(3)] == pytest.approx(
        [0, 0.5, 1], abs=0.02
    )
    assert widget.classes.histogram.curve.yData[1:-1:2] @ widget.classes.histogram.curve.yData[
        1:-1:2
    ] == pytest.approx(SCENE.image.size, rel=0.01)

    widget.corrections.uncertain_button.native.click()
    first = viewer.scene.camera.center
    index = tuple(viewer.layers["scan"].world_to_data(first[1:]).round().astype(int))
    likeliest = result.probabilities.max(axis=0)[index]
    assert likeliest < 0.7
    viewer.cursor.position = first[1:]
    assert f"Class {result.labels[index]} {likeliest:.0%}" in widget.under_cursor.value
    assert widget.under_cursor.value.startswith(f"{result.image[index]:.4g} ± ")
    widget.corrections.uncertain_button.native.click()
    assert np.abs(np.subtract(viewer.scene.camera.center, first)).max() > 30

    for row in (1, 2):
        table.item(row, 0).setSelected(True)
    settle(widget, widget.classes.merge_button.native.click)
    assert np.mean(viewer.layers["scan labels"].data != np.minimum(SCENE.labels, 2)) < 0.015
    settle(widget, widget.classes.unmerge_button.native.click)
    np.testing.assert_array_equal(viewer.layers["scan labels"].data, result.labels)


def test_edits_to_the_labels_are_kept_and_become_strokes(viewer, dock, run):
    viewer.add_image(SCENE.image, name="scan")
    widget = segmenter(dock, 3)
    run(widget)
    labels = viewer.layers["scan labels"]
    labels.paint((30, 30), labels.data[30, 30] % 3 + 1)
    edited = labels.data.copy()
    changed = edited != widget.result.labels
    widget.corrections.paint_button.native.click()
    run(widget)
    np.testing.assert_array_equal(labels.data[changed], edited[changed])

    labels.paint((50, 60), later := labels.data[50, 60] % 3 + 1)
    run(widget)
    assert labels.data[50, 60] == viewer.layers["scan strokes"].data[50, 60] == later
    labels.paint((10, 10), 0)
    run(widget)
    assert labels.data[10, 10] == 0 and viewer.layers["scan labels [1]"].data[50, 60] == later

    widget.input.choose(viewer.add_image(SCENE.image, name="next"))
    run(widget)
    assert viewer.layers["next labels"].data[50, 60] != later
    widget.input.choose(viewer.layers["scan"])
    assert widget.corrections.strokes.layer.name == "scan strokes"


@pytest.mark.parametrize("name", ["Restore and segment", "Deconvolve", "Denoise (Poisson)"])
def test_a_preview_covers_what_is_in_view_and_lies_over_it(viewer, dock, run, qtbot, name):
    movie = np.round(30 + 40 * np.array([SCENE.image * gain for gain in (1, 2, 3)]))
    image = viewer.add_image(
        movie, name="scan", scale=(1, 2, 2), translate=(0, 5, 9), axis_labels=tuple("tyx")
    )
    widget = dock(name)
    viewer.dims.set_point(0, 2)
    image.corner_pixels = np.array([[0, 10, 20], [0, 49, 69]])
    widget.preview_button.native.click()
    qtbot.waitUntil(lambda: not widget.running, timeout=60_000)
    shown = [layer for layer in viewer.layers[1:] if layer.name.startswith("scan preview")]
    assert len(shown) == len(viewer.layers) - 1 > 0
    for layer in shown:
        assert layer.data.shape == (1, 40, 50)
        np.testing.assert_allclose(layer.data_to_world((0, 0, 0)), image.data_to_world((2, 10, 20)))
    assert widget.result.image.mean() == pytest.approx(movie[2, 10:50, 20:70].mean(), rel=0.02)
    image.data = movie[:1, :30, :30]
    run(widget)
    assert not any("preview" in layer.name for layer in viewer.layers)


def test_a_mask_from_shapes_holds_for_every_plane(viewer):
    from napari_vbseg.plugin.layer_functions import segment_layer

    image = viewer.add_image(np.array([SCENE.image] * 2), scale=(1, 2, 2), translate=(0, 10, 0))
    corners = [[1, 30, 20], [1, 30, 140], [1, 110, 140], [1, 110, 20]]
    shapes = viewer.add_shapes([np.array(corners)], shape_type="ellipse")
    labels = segment_layer(image, PSF, n_classes=3, mask=shapes, axes="ZYX")[1][0]
    rows, columns = np.indices(SCENE.image.shape)
    ellipse = np.hypot((rows - 30) / 20, (columns - 40) / 30) < 1
    assert np.count_nonzero((labels > 0) != ellipse) < 30


def test_the_widget_python_and_the_command_agree_on_one_recipe(
    viewer, dock, run, file_dialog, tmp_path
):
    rng = np.random.default_rng(0)
    frames = [
        [gain * SCENE.image[:40, :48] + rng.normal(0, 0.02, (40, 48)) for gain in (1, -3)]
    ] * 2
    picture = vb.Picture(
        np.array(frames, np.float32), "TCYX", (1, 0.1234567, 0.2345678), "micrometer"
    )
    vb.write_picture(path := tmp_path / "movie.ome.tif", picture)
    options = vb.SegmentOptions(
        3, potts=5.123456789, max_iterations=3, names=["air"], merge=[(2, 3)]
    )
    channels = [vb.Channel(PSF), vb.Channel(vb.gaussian_psf(1.3))]
    vb.save_recipe(vb.Recipe(options, channels), recipe := tmp_path / "recipe.json")
    expected = vb.run_recipe(vb.load_recipe(recipe), path)

    viewer.open(path, plugin="napari")
    widget = dock("Restore and segment")
    assert (widget.calibration.axes.value, widget.calibration.unit.value) == ("TCYX", "micrometer")
    file_dialog(recipe)
    widget.load_button.native.click()
    run(widget)
    file_dialog(saved := tmp_path / "saved.json")
    widget.save_button.native.click()
    arguments = ["segment", path, "-o", tmp_path, "--recipe", saved]
    assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
    for role, array in (("restored", expected.image), ("labels", expected.labels)):
        (layer,) = (layer for layer in viewer.layers if layer.name.endswith(role))
        np.testing.assert_array_equal(layer.data, array)
        np.testing.assert_array_equal(tifffile.imread(tmp_path / f"movie_{role}.ome.tif"), array)

    layer.save(str(tmp_path / "labels.ome.tif"), plugin="napari-vbseg")
    written = vb.read_picture(tmp_path / "labels.ome.tif")
    assert replace(written, data=picture.data).spacing[1:] == picture.spacing[1:]
    assert (written.axes, written.unit) == ("TCYX", "micrometer")
    measure = dock("Measure")
    run(measure)
    table = measure.result.objects.table
    assert table["label"].is_unique and len(table.groupby(["time", "channel"])) == 4
    assert table["area"].sum() == pytest.approx(
        np.sum(expected.labels == 2) * 0.1234567 * 0.2345678
    )


def test_a_colour_layer_gives_one_layer_of_labels_or_one_for_each_colour(viewer, dock, run):
    colours = np.array([(40, 40, 40), (200, 60, 40), (200, 200, 60)])[SCENE.labels - 1]
    noisy = colours + np.random.default_rng(0).normal(0, 10, colours.shape)
    viewer.add_image(np.clip(noisy, 0, 255).astype(np.uint8), name="slide")
    widget = dock("Restore and segment")
    widget.blur.mode.value = "None"
    run(widget)
    assert viewer.layers["slide restored"].rgb
    np.testing.assert_array_equal(viewer.layers["slide labels"].data, SCENE.labels)
    measure = dock("Measure")
    run(measure)
    greens = measure.result.objects.table.groupby("class")["intensity_restored_channel_1"].median()
    assert list(greens) == pytest.approx([60, 200], abs=3)

    widget.share_labels.value = False
    run(widget)
    assert np.mean(viewer.layers["slide labels red"].data != 1 + (SCENE.labels > 1)) < 0.001
    measure.input.choose(viewer.layers["slide labels red"])
    run(measure)
    assert measure.result.objects.table["intensity_raw"].median() == pytest.approx(200, abs=3)


def test_a_psf_for_each_channel_from_the_optics(viewer, dock, run):
    geometry = {"scale": (1, 50, 50), "units": ("pixel", "nm", "nm"), "axis_labels": tuple("cyx")}
    image = viewer.add_image(np.array([SCENE.image] * 2), name="dyes", **geometry)
    maker = dock("Make PSF")
    maker.wavelength.value = "450 670"
    run(maker)
    widget = dock("Deconvolve")
    widget.input.choose(image)
    widget.blur.mode.value = "From a layer"
    widget.blur.layer.choose(viewer.layers["dyes PSF"])
    run(widget)
    blue, red = (vb.psf_fwhm(own.psf, 50)[0] for own in widget.series.references)
    # At this aperture, polarisation makes the focus a tenth wider than the Airy disc's 0.51.
    assert (blue, red) == pytest.approx((0.56 * 450 / 1.4, 0.56 * 670 / 1.4), rel=0.05)


def test_a_hundred_thousand_objects_fill_the_table(viewer, dock, run):
    specks = np.zeros((634, 634), np.uint8)
    specks[::2, ::2] = 1
    viewer.add_labels(specks, name="specks")
    measure = dock("Measure")
    assert "100,489 objects" in run(measure)
    assert (
        measure.listing.table.model.rowCount()
        == viewer.layers["specks objects"].data.max()
        == 317**2
    )
