"""Reconstruction from projections, against exact chords, dense algebra and known scanners."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from skimage.transform import radon
from test_operators import matrix_of, projector

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.files.angles import angles_as_text, angles_from
from napari_vbseg.inference.tomography import FLAT, Tomography

SIDE, VIEWS = 96, 20
ANGLES = np.arange(VIEWS) * 180 / VIEWS
BEAM = vb.ParallelBeam(ANGLES)
SCENE = phantoms.scan_scene(SIDE, VIEWS, hardening=0)
COUNTS = np.round(100 + 2e4 * np.exp(-SCENE.image)).astype(np.uint16)
# y, x, radius and what it adds to the attenuation: a rod with a bore and a denser insert.
DISCS = np.array([(1, -2, 26, 0.02), (-9, 8, 6, -0.02), (8, -11, 7, 0.02)])
DISTANCES = {"source_to_axis": 120, "source_to_detector": 300, "detector_pitch": 2.5}


@cache
def plain():
    return vb.reconstruct(SCENE.image, BEAM)


def fan_chords(angles, columns=80, axis=39.5, discs=DISCS):
    """From the source to each column's place on the detector, with x to the right and y up."""
    turn = np.exp(1j * np.radians(angles))[:, None]
    source = -120j * turn
    along = (2.5 * (np.arange(columns) - axis) + 180j) * turn - source
    total = 0
    for y, x, radius, value in discs:
        away = np.imag((x - 1j * y - source) * along.conj()) / np.abs(along)
        total += 2 * value * np.sqrt(np.maximum(radius**2 - away**2, 0))
    return total + np.random.default_rng(0).normal(0, 0.005, total.shape)


def disc_labels(side, pixel=1.0):
    y, x = pixel * (np.indices((side, side)) - (side - 1) / 2)
    return 1 + sum(np.sign(v) * (np.hypot(y - b, x - a) < r) for b, a, r, v in DISCS)


def codes(result):
    return {note.code for note in result.notes}


def test_the_solver_finds_the_dense_minimum_and_its_variance():
    rng, shape = np.random.default_rng(0), (1, 6, 6)
    operator, truth = projector(shape), np.pad(np.ones((3, 2)), ((1, 2), (2, 2)))
    matrix = matrix_of(operator.forward, shape)
    precisions = rng.uniform(20, 60, operator.codomain.shape).astype(np.float32)
    data, weights = matrix @ truth.ravel() + rng.normal(0, 0.15, len(matrix)), precisions.ravel()
    solver = Tomography(operator, precisions, np.array([0.0, 1, 1]))
    found = solver.advance(data.reshape(precisions.shape).astype(np.float32), 1500)
    steps = [matrix_of(lambda f, a=a: np.roll(f, -1, a) - f, shape) for a in (1, 2)]

    def cost(image):
        misfit, slopes = matrix @ image - data, np.array(steps) @ image
        sizes = np.sqrt(np.sum(slopes**2, axis=0) + FLAT**2)
        pull = sum(own.T @ (slope / sizes) for own, slope in zip(steps, slopes, strict=True))
        total = weights @ misfit**2 / 2 + found.evidence * sizes.sum()
        return total, matrix.T @ (weights * misfit) + found.evidence * pull

    exact = optimize.minimize(cost, np.zeros(36), jac=True, bounds=[(0, None)] * 36, tol=1e-14)
    np.testing.assert_allclose(found.image.ravel(), exact.x, atol=5e-3)
    even = replace(found, smoothing=np.full(shape, 30, np.float32))
    curvature = matrix.T * weights @ matrix + 30 * sum(own.T @ own for own in steps)
    variance = np.linalg.inv(curvature).diagonal().mean()
    assert even.variance().mean() == pytest.approx(variance, rel=0.3)


def test_few_views_give_the_part_its_porosity_and_honest_errors():
    result = plain()
    assert isinstance(result, vb.Segmentation) and result.converged and not result.notes
    assert np.mean(result.labels != SCENE.labels) < 0.006
    assert result.class_means[1] == pytest.approx(SCENE.truth.max(), rel=0.02)
    assert result.hardening < 0.03 and result.axis == pytest.approx(47.5, abs=0.05)
    assert np.mean(np.abs(result.image - SCENE.truth) < 2 * np.sqrt(result.variance)) > 0.95
    assert np.median(np.sqrt(result.variance)) < 0.05 * SCENE.truth.max()
    assert vb.measure_porosity(result).total == pytest.approx(SCENE.porosity, rel=0.03)


@pytest.mark.parametrize("turn, axis", [(360, 42.3), (180, 37.0)])
def test_a_fan_beam_gives_three_materials_in_its_units_and_finds_its_axis(turn, axis):
    angles = np.arange(25) * turn / 25
    beam = vb.FanBeam(angles, **DISTANCES)
    result = vb.reconstruct(fan_chords(angles, axis=axis), beam, shape=(50, 50), spacing=1.25)
    assert result.axis == pytest.approx(axis, abs=0.15)
    assert np.mean(result.labels != disc_labels(50, 1.25)) < 0.015
    np.testing.assert_allclose(result.class_means, (0, 0.02, 0.04), atol=1e-3)
    # The widest disc that fits lies between the bore and the far side.
    widest = 26 + np.hypot(10, 10) - 6
    assert vb.measure_thickness(result).map.max() == pytest.approx(widest, abs=1)


def test_a_sinogram_of_scikit_image_gives_its_image_back_with_a_lone_inclusion():
    y, x = np.indices((64, 64))
    labels = 1 + (np.hypot(y - 30, x - 35) < 22) - (np.hypot(y - 20, x - 30) < 4)
    labels[38:42, 40:44] = 3
    sinogram = radon(np.array([0, 0, 1.0, 5])[labels], ANGLES).T
    assert np.count_nonzero(vb.reconstruct(sinogram, BEAM).labels != labels) <= 3


def test_raw_counts_from_a_faulty_scanner_are_mended():
    rng, scene = np.random.default_rng(0), phantoms.scan_scene(SIDE, 40, hardening=0.5)
    flat, drift = rng.uniform(1e4, 2e4, SIDE), rng.normal(0, 0.02, SIDE)
    counts = 300 + flat * np.exp(-scene.image - drift)
    counts[:, 60], counts[7, 30] = 0, 6e4
    beam = vb.ParallelBeam(np.arange(40) * 4.5)
    result = vb.reconstruct(counts, beam, flats=[flat + 290, flat + 310], darks=300)
    assert len(result.class_means) == 2 and np.mean(result.labels != scene.labels) < 0.01
    assert np.std(np.delete(result.offsets - drift, 60)) < 0.6 * drift.std()
    # The darkest ray is 0.82 of the side long, and reads 1.6 for 2.05.
    assert result.hardening == pytest.approx(0.22, abs=0.08)
    solid = scene.truth == scene.truth.max()
    raw = vb.reconstruct(counts, beam, flats=flat + 300, darks=300, rings=False, hardening=False)
    assert result.image[solid].std() < 0.6 * raw.image[solid].std()
    assert raw.hardening == 0 and not raw.offsets.any() and codes(result) == {"ignored-pixels"}


def test_slices_help_each_other_unless_they_are_taken_one_by_one():
    stack = np.stack([phantoms.scan_scene(48, 10, hardening=0, photons=1e6).image] * 6, axis=1)
    stack += np.random.default_rng(0).normal(0, 0.08, stack.shape)
    stack[:, 0] *= 0.5
    truth, beam = phantoms.scan_scene(48, 10).truth, vb.ParallelBeam(np.arange(10) * 18)
    coupled, apart = (vb.reconstruct(stack, beam, by_plane=own) for own in (False, True))
    assert np.std(coupled.image[1:] - truth) < 0.95 * np.std(apart.image[1:] - truth)
    # The first slice is not the last one's neighbour.
    np.testing.assert_allclose(
        coupled.image.sum((1, 2))[[0, -1]] / truth.sum(), (0.5, 1), atol=0.05
    )


@given(st.integers(-6, 6), st.integers(0, 7), st.randoms(use_true_random=False))
def test_units_a_pedestal_and_the_order_of_the_views_change_nothing(power, pedestal, random):
    order = np.array(random.sample(range(VIEWS), VIEWS))
    sinogram = (SCENE.image[order].astype(float) + pedestal) * 10.0**power
    result = vb.reconstruct(sinogram, vb.ParallelBeam(ANGLES[order] + 360 * (order % 2)))
    assert np.count_nonzero(result.labels != plain().labels) <= 4
    assert result.class_means[1] == pytest.approx(plain().class_means[1] * 10.0**power, rel=0.01)


def test_a_small_shape_is_a_crop_and_a_narrow_detector_labels_only_what_it_sees():
    crop = vb.reconstruct(SCENE.image, BEAM, shape=(40, 30))
    assert np.mean(crop.labels != SCENE.labels[28:68, 33:63]) < 0.015
    narrow = vb.reconstruct(SCENE.image[:, 18:-18], BEAM)
    seen = narrow.labels > 0
    assert "scan-truncated" in codes(narrow) and seen.mean() == pytest.approx(np.pi / 4, abs=0.02)
    assert np.mean((narrow.labels != SCENE.labels[18:-18, 18:-18])[seen]) < 0.03


def test_spare_classes_stay_empty_and_known_levels_keep_their_numbers():
    assert len(vb.reconstruct(SCENE.image, BEAM, n_classes=4).empty_classes) == 2
    result = vb.reconstruct(SCENE.image, BEAM, levels=[0, 0.01, 0.026])
    assert np.mean(result.labels != 2 * SCENE.labels - 1) < 0.012


def test_a_stroke_revises_a_reconstruction():
    strokes = np.zeros_like(SCENE.labels)
    strokes[46:50, 12:15] = 1
    revised = vb.revise(plain(), strokes, names=["Air", "Steel"])
    assert np.mean(revised.labels != np.where(strokes, 1, SCENE.labels)) < 0.01
    assert np.all(revised.labels[strokes > 0] == 1) and revised.class_names == ("Air", "Steel")


def test_a_series_of_scans_keeps_its_time_axis():
    recipe = vb.Recipe(vb.ReconstructOptions(BEAM, (90, 90)), axes="TYX")
    series = vb.run_recipe(recipe, np.array([SCENE.image, SCENE.image[:, ::-1]]))
    truth = SCENE.labels[3:-3, 3:-3]
    assert np.mean(series.labels != [truth, truth[::-1, ::-1]]) < 0.008


def test_views_that_no_object_fits_are_noted():
    assert "axis-doubtful" in codes(vb.reconstruct(SCENE.image, replace(BEAM, axis=42)))
    assert "views-disagree" in codes(vb.reconstruct(SCENE.image, vb.ParallelBeam(2 * ANGLES)))
    short = vb.reconstruct(SCENE.image[:9], vb.ParallelBeam(ANGLES[:9]))
    assert codes(short) == {"axis-assumed", "angles-limited"}


OFF_CENTRE = fan_chords(ANGLES, discs=[(15, 10, 8, 0.05)])


@pytest.mark.parametrize(
    "call, sentence",
    [
        (lambda: vb.reconstruct(SCENE.image[1:], BEAM), "20 angles.*19 views"),
        (lambda: vb.reconstruct(SCENE.image.T, BEAM), "views must be on its first axis"),
        (lambda: vb.reconstruct(OFF_CENTRE, vb.ParallelBeam(2 * ANGLES)), "angles do not match"),
        (lambda: vb.ParallelBeam(np.radians(2 * ANGLES)), "radians"),
        (lambda: vb.ParallelBeam([0, np.nan, 90]), "finite numbers"),
        (lambda: vb.reconstruct(COUNTS, BEAM), "counts or transmissions"),
        (lambda: vb.reconstruct(np.exp(-SCENE.image), BEAM), "counts or transmissions"),
        (lambda: vb.reconstruct(SCENE.image, BEAM, flats=2e4), "need no flats"),
        (lambda: vb.reconstruct(COUNTS, BEAM, flats=100, darks=2e4), "swapped"),
        (lambda: vb.reconstruct(COUNTS, BEAM, flats=np.ones(5)), "has 96 columns"),
        (lambda: vb.reconstruct(COUNTS, BEAM, darks=100), "Darks need flats"),
        (lambda: vb.reconstruct(0 * SCENE.image, BEAM), "no object"),
        (lambda: vb.reconstruct(np.nan * SCENE.image, BEAM), "no finite value"),
        (lambda: vb.reconstruct(SCENE.image[0], BEAM), r"is \(views, columns\)"),
        (lambda: vb.reconstruct(SCENE.image, ANGLES), "must be a ParallelBeam"),
        (lambda: vb.reconstruct(SCENE.image, replace(BEAM, axis=200)), "only 96"),
        (lambda: vb.reconstruct(SCENE.image, BEAM, spacing=(1, 2)), "square"),
        (lambda: vb.reconstruct(SCENE.image, BEAM, shape=(90_000, 90_000)), "memory"),
        (lambda: vb.FanBeam(ANGLES, **DISTANCES | {"source_to_detector": 99}), "nearer"),
        (lambda: vb.reconstruct(OFF_CENTRE, vb.FanBeam(ANGLES, **DISTANCES), spacing=1e3), "unit"),
        (
            lambda: vb.reconstruct(
                OFF_CENTRE, vb.FanBeam(ANGLES, **DISTANCES | {"detector_pitch": 2500})
            ),
            "90° wide",
        ),
        (
            lambda: vb.run_recipe(
                vb.Recipe(vb.ReconstructOptions(BEAM), tile_shape=(16, 16)), SCENE.image
            ),
            "cannot be cut into tiles",
        ),
    ],
)
def test_bad_input_gets_a_sentence_that_names_the_cause(call, sentence):
    with pytest.raises(vb.InputError, match=sentence):
        call()


@given(st.lists(st.floats(-720, 720), min_size=3, max_size=6) | st.just(ANGLES.tolist()))
def test_typed_angles_come_back_exactly(angles):
    np.testing.assert_array_equal(angles_from(angles_as_text(angles), len(angles)), angles)


def test_a_recipe_and_a_save_give_the_result_back(tmp_path):
    result = vb.reconstruct(COUNTS, BEAM, flats=np.full(SIDE, 20100), darks=100, spacing=0.5)
    vb.save_recipe(vb.recipe_of(result), tmp_path / "recipe.json")
    vb.save_result(tmp_path / "saved.ome.zarr", result)
    series = vb.run_recipe(vb.load_recipe(tmp_path / "recipe.json"), COUNTS)
    assert series.picture.spacing[1:] == (0.5, 0.5)
    for own in (series, vb.load_result(tmp_path / "saved.ome.zarr")):
        np.testing.assert_array_equal(own.image, result.image)
    assert own.options == result.options


def test_the_command_takes_counts_to_a_report_and_replays_its_recipe(vbseg):
    angles = np.arange(15) * 24.0
    counts = np.stack([1e4 * np.exp(-fan_chords(angles, 64, 31.5, DISCS[:2]))] * 5, axis=1)
    tifffile.imwrite("in/rod.tif", counts.astype(np.uint16), imagej=True, metadata={"axes": "TYX"})
    tifffile.imwrite("in/flats.tif", np.full((2, 5, 64), 1e4, np.uint16), photometric="minisblack")
    np.savetxt("angles.txt", angles)
    scan = [f"--{name.replace('_', '-')}={value}" for name, value in DISTANCES.items()]
    scan += ["--angles", "angles.txt", "--flats", "in/flats.tif"]
    assert "--unit" in vbseg("reconstruct", "in", "-o", "out", *scan, status=2)
    said = vbseg("reconstruct", "in", "-o", "out", *scan, "--unit=mm", "--report", "--surface=stl")
    assert "1 done, 0 failed" in said
    row, labels = pd.read_csv("out/summary.csv").iloc[0], vb.read_picture("out/rod_labels.ome.tif")
    assert (labels.axes, labels.spacing, labels.unit) == ("ZYX", (1, 1, 1), "millimeter")
    assert row["material_volume"] == pytest.approx(5 * np.pi * (26**2 - 6**2), rel=0.03)
    assert row["axis"] == pytest.approx(31.5, abs=0.1)
    assert "FanBeam: 15 views from 0° to 336°" in Path("out/rod_report.html").read_text("utf-8")
    assert json.loads(Path("out/rod_recipe.json").read_bytes())["solver"] == "reconstruct"
    vbseg("reconstruct", "in/rod.tif", "-o", "again", "--recipe", "out/rod_recipe.json")
    again = vb.read_picture("again/rod_labels.ome.tif")
    np.testing.assert_array_equal(again.data, labels.data)
    assert (again.spacing, again.unit) == (labels.spacing, labels.unit)


def test_the_widget_takes_counts_to_labels_that_measure_reads(viewer, dock, run, tmp_path):
    viewer.add_image(COUNTS, name="scan")
    widget = dock("Reconstruct CT scan")
    assert "counts or transmissions" in run(widget)
    widget.are_counts.value, widget.open_beam.value = True, "20100"
    widget.voxel.value, widget.calibration.unit.value = "0.5", "millimeter"
    widget.sides.value = "90"
    assert "rotation axis is at column 47." in run(widget)
    labels = viewer.layers["scan labels"]
    assert np.mean(labels.data != SCENE.labels[3:-3, 3:-3]) < 0.008
    assert tuple(labels.scale) == (0.5, 0.5) and not viewer.layers["scan"].visible
    widget.view.uncertainty.value = True
    assert tuple(viewer.layers["scan label doubt"].scale) == (0.5, 0.5)
    viewer.cursor.position = (22.5, 22.5)
    assert "±" in widget.under_cursor.value

    vb.save_recipe(recipe := widget.last_recipe(), tmp_path / "recipe.json")
    widget.angles.value, widget.sides.value, widget.are_counts.value = "360", "", False
    widget.load_recipe(tmp_path / "recipe.json")
    assert (widget.recipe().options, widget.recipe().spacing[1:]) == (recipe.options, (0.5, 0.5))
    measure = dock("Measure")
    measure.kind.value = "Porosity"
    assert f"Porosity {int(100 * SCENE.porosity)}." in run(measure)


def test_the_widget_shows_the_middle_of_a_volume(viewer, dock, run):
    viewer.add_image(np.stack([phantoms.scan_scene(32, 12).image] * 5, axis=1), name="scan")
    widget = dock("Reconstruct CT scan")
    widget.voxel.value = "0.1"
    assert run(widget).startswith("Done")
    assert viewer.dims.point[0] == pytest.approx(0.2)
    assert viewer.scene.camera.center[1:] == pytest.approx((1.55, 1.55), abs=0.1)


def test_the_sample_reconstructs_from_the_console(model):
    from napari_vbseg.plugin.layer_functions import reconstruct_layer

    (layer,) = model.open_sample("napari-vbseg", "few_views")
    layers = reconstruct_layer(layer, vb.ParallelBeam(np.arange(24) * 7.5), spacing=2, unit="meter")
    labels, keywords, _ = layers[1]
    assert np.mean(labels != phantoms.scan_scene().labels) < 0.003 and keywords["scale"] == [2, 2]
