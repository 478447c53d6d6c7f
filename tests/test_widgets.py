"""The real widgets in a real viewer. Qt is reached only through the fixtures."""

from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest

import napari_vbseg as vb
from napari_vbseg import phantoms

SCENE = phantoms.box_blur_scene(80)
NO_HURRY = 120_000


@pytest.fixture
def segmenter(viewer, dock):
    viewer.add_image(SCENE.image, name="scan")
    widget = dock("Restore and segment")
    widget.blur.mode.value, widget.materials.value = "Gaussian", 2
    widget.blur.width.value = "4.7"
    return widget


def test_run_with_defaults_gives_layers_exactly_over_the_input(viewer, dock, run):
    shear = np.array([[1, 0.2, 3], [0, 1, -4], [0, 0, 1]])
    geometry = {"scale": (0.5, 0.5), "translate": (7, 9), "rotate": 20, "affine": shear}
    image = viewer.add_image(SCENE.image, name="scan", units=("um", "um"), **geometry)
    widget = dock("Restore and segment")
    for box in widget.extras.values():
        box.value = True
    assert run(widget).startswith("Done")

    assert np.mean(viewer.layers["scan labels"].data != SCENE.labels) < 0.025
    assert np.abs(viewer.layers["scan restored"].data - SCENE.truth).mean() < 0.04
    np.testing.assert_array_equal(viewer.layers["scan contours"].data, widget.result.contours)
    assert viewer.layers["scan outlines"].nshapes > 1
    assert viewer.layers["scan PSF"].metadata["vbseg"]["fwhm"]["x"] == pytest.approx(3.5, rel=0.25)
    outputs = [layer for layer in viewer.layers[1:] if layer.name != "scan PSF"]
    assert len(outputs) == 10
    for layer in outputs:
        np.testing.assert_allclose(layer.data_to_world((5, 60)), image.data_to_world((5, 60)))
        assert layer.units == image.units
    assert len(widget.plot.curve.yData) == len(widget.result.free_energy)
    assert list(widget.comparison.curve.xData) == [1, 2, 3]


def test_a_rerun_updates_its_own_layers_but_never_a_painted_one(viewer, segmenter, run):
    segmenter.extras["residual"].value = True
    run(segmenter)
    labels, restored = viewer.layers["scan labels"], viewer.layers["scan restored"]
    first = restored.data
    labels.paint((10, 10), 7)
    painted = labels.data.copy()
    segmenter.blur.width.value, segmenter.extras["residual"].value = "4", False
    run(segmenter)
    np.testing.assert_array_equal(labels.data, painted)
    assert not np.array_equal(restored.data, first)
    names = {"scan", "scan restored", "scan labels", "scan labels [1]", "scan contours"}
    assert {layer.name for layer in viewer.layers} == names


def test_an_output_that_serves_as_the_mask_is_not_overwritten(viewer, segmenter, run):
    run(segmenter)
    mask = viewer.layers["scan contours"]
    before = mask.data.copy()
    segmenter.mask.choose(mask)
    run(segmenter)
    np.testing.assert_array_equal(mask.data, before)
    np.testing.assert_array_equal(viewer.layers["scan labels"].data > 0, before > 0)


def test_stop_keeps_the_previewed_estimate(viewer, segmenter, qtbot):
    segmenter.method.value = "gibbs"
    segmenter.run_button.native.click()
    qtbot.waitUntil(lambda: "scan labels" in viewer.layers, timeout=NO_HURRY)
    assert segmenter.running
    segmenter.stop_button.native.click()
    qtbot.waitUntil(lambda: not segmenter.running, timeout=NO_HURRY)
    assert segmenter.status.value.startswith("Stopped early")
    assert np.mean(viewer.layers["scan labels"].data != SCENE.labels) < 0.06


def test_errors_are_sentences_and_leave_the_widget_usable(viewer, segmenter, run, monkeypatch):
    segmenter.blur.width.value = "1,5"
    assert "must be a number" in run(segmenter)
    segmenter.blur.mode.value = "From a layer"
    segmenter.blur.layer.choose(psf := viewer.add_image(np.zeros((3, 3))))
    assert run(segmenter) == "The PSF is all zero."
    psf.data = SCENE.psf
    segmenter.mask.choose(viewer.add_shapes(name="<b>area</b>"))
    assert "'<b>area</b>' has no rectangle" in run(segmenter)
    segmenter.mask.value = ""
    segmenter.input.choose(viewer.add_image(np.zeros((2, 5, 40, 40))))
    assert "Give the axes" in run(segmenter)
    assert segmenter.status.native.textFormat().name == "PlainText"
    segmenter.input.choose(viewer.layers["scan"])
    with monkeypatch.context() as patch:
        patch.setattr(
            "napari_vbseg.methods.segmentation.fitting.select_model", lambda *_: next(iter(()))
        )
        assert "RuntimeError" in run(segmenter)
    assert run(segmenter).startswith("Done")


@pytest.mark.parametrize(
    "name", ["Restore and segment", "Deconvolve", "Denoise (Poisson)", "Make PSF", "Measure"]
)
def test_run_with_no_image_asks_for_one(viewer, dock, run, name):
    assert "Choose a layer" in run(dock(name))


def test_the_finest_level_of_a_lazy_pyramid_is_used(viewer):
    from napari_vbseg.plugin.layer_functions import segment_layer

    levels = [da.from_array(SCENE.image), da.from_array(SCENE.image[::2, ::2])]
    layers = segment_layer(viewer.add_image(levels, multiscale=True), SCENE.psf, n_classes=2)
    expected = vb.segment(SCENE.image, SCENE.psf, n_classes=2)
    np.testing.assert_array_equal(layers[1][0], expected.labels)


def test_denoise_layer_gives_the_functions_mean(viewer):
    from napari_vbseg.plugin.layer_functions import denoise_layer

    counts = phantoms.photon_scene(40)[0]
    *_, (mean, _, _) = denoise_layer(viewer.add_image(counts))
    np.testing.assert_array_equal(mean, vb.denoise_poisson(counts).image)


def test_an_estimated_psf_serves_the_other_widget(viewer, dock, run):
    scene = phantoms.simulate(phantoms.blobs((110, 110)), vb.gaussian_psf(2), 0.02)
    viewer.add_image(scene.image, name="scan", scale=(100, 100), units=("nm", "nm"))
    assert "nm" in run(dock("Deconvolve"))
    psf = viewer.layers["scan PSF"]
    assert psf.metadata["vbseg"]["fwhm"] == pytest.approx({"y": 471, "x": 471}, rel=0.08)
    segmenter = dock("Restore and segment")
    segmenter.input.choose(viewer.layers["scan"])
    segmenter.blur.mode.value = "From a layer"
    segmenter.blur.layer.choose(psf)
    assert "resampled" not in run(segmenter)
    assert np.mean(viewer.layers["scan labels"].data != scene.labels) < 0.01


def test_a_psf_layer_in_other_units_is_resampled(viewer):
    from napari_vbseg.plugin.layer_functions import deconvolve_layer

    image = viewer.add_image(SCENE.image, scale=(0.2, 0.2), units=("um", "um"))
    psf = viewer.add_image(vb.box_psf(14), scale=(100, 100), units=("nm", "nm"))
    ((restored, _, _),) = deconvolve_layer(image, psf)
    assert np.abs(restored - vb.deconvolve(SCENE.image, SCENE.psf).image).mean() < 0.01


def test_make_psf_from_optics_shapes_and_beads(viewer, dock, run):
    beads = np.zeros((21, 60, 60))
    beads[3:18, 23:38, 23:38] = 1e5 * vb.gaussian_psf(2, ndim=3)
    image = viewer.add_image(np.random.default_rng(0).poisson(beads + 10), name="stack")
    widget = dock("Make PSF")
    widget.kind.value = "Confocal optics"
    assert "not calibrated" in run(widget)
    image.scale, image.units = (150, 50, 50), ("nm",) * 3
    run(widget)
    expected = vb.optical_psf(1.4, 520, (150, 50, 50), microscope="confocal")
    np.testing.assert_allclose(viewer.layers["stack PSF"].data, expected, atol=1e-7)
    widget.sample.value, widget.depth.value = "1.33", "3"
    run(widget)
    expected = vb.optical_psf(
        1.4, 0.52, (0.15, 0.05, 0.05), microscope="confocal", sample_index=1.33, depth=3
    )
    np.testing.assert_allclose(viewer.layers["stack PSF"].data, expected, atol=1e-6)
    for kind, widths in (
        ("Gaussian", (375, 125, 125)),
        ("Box", (375, 125, 125)),
        ("This bead image", (706, 235, 235)),
    ):
        widget.kind.value = kind
        run(widget)
        assert list(viewer.layers["stack PSF"].metadata["vbseg"]["fwhm"].values()) == pytest.approx(
            widths, rel=0.08
        )
    widget.bead.value = "200"
    run(widget)
    # A ball adds a twentieth of its squared diameter to the variance.
    narrowed = 2.355 * np.sqrt(100**2 - 200**2 / 20)
    fwhm = viewer.layers["stack PSF"].metadata["vbseg"]["fwhm"]
    assert list(fwhm.values())[-1] == pytest.approx(narrowed, rel=0.05)
    widget.kind.value = "Disc"
    run(widget)
    assert viewer.layers["stack PSF"].ndim == 2


def test_denoise_uses_neighbouring_frames_when_ticked(viewer, dock, run):
    counts = np.random.default_rng(0).poisson(5, (6, 24, 24))
    viewer.add_image(counts, name="movie", axis_labels=("t", "y", "x"))
    widget = dock("Denoise (Poisson)")
    widget.across_time.value = True
    run(widget)
    assert widget.series.picture.axes == "TYX"
    expected = vb.denoise_poisson(counts).image
    np.testing.assert_allclose(viewer.layers["movie denoised"].data, expected, 1e-5)


def test_denoise_gives_a_variance_layer_and_a_click_plots_the_posterior(viewer, dock, run):
    counts, truth = phantoms.photon_scene(96)
    viewer.add_image(counts, name="dim", scale=(2, 2))
    widget = dock("Denoise (Poisson)")
    widget.extras["bounds"].value = widget.extras["deviation"].value = True
    assert "photon counts" in run(widget)
    layer = {
        name: viewer.layers[f"dim {name}"].data
        for name in ("denoised", "variance", "lower bound", "upper bound")
    }
    assert np.mean((layer["denoised"] - truth) ** 2) < 0.1 * np.mean((counts - truth) ** 2)
    assert np.mean((layer["lower bound"] <= truth) & (truth <= layer["upper bound"])) > 0.92
    np.testing.assert_allclose(
        viewer.layers["dim standard deviation"].data ** 2, layer["variance"], 1e-5
    )

    viewer.mouse_drag_callbacks[-1](viewer, SimpleNamespace(position=(60.4, 20.0)))
    values, density = widget.plot.curve.getData()
    assert np.trapezoid(values * density, values) == pytest.approx(
        layer["denoised"][30, 10], rel=0.02
    )
    assert widget.plot.mark.value() == counts[30, 10]


@pytest.mark.parametrize(
    "sample", ["box_blur", "porous_ct", "cell", "few_photons", "stained_tissue", "three_dyes"]
)
def test_samples_open(viewer, sample):
    assert np.ptp(viewer.open_sample("napari-vbseg", sample)[0].data) > 0


def test_the_demo_docks_the_widget_and_shows_its_result(viewer, qtbot):
    from napari_vbseg.plugin.demo import start_demo

    widget = start_demo(viewer)
    qtbot.waitUntil(lambda: not widget.running, timeout=NO_HURRY)
    # The sample has 20 nuclei, and a fragment.
    assert 20 <= viewer.layers["nuclei labels objects"].data.max() <= 21
    menu = viewer.window.layers_menu
    submenus = {action.text(): action.menu() for action in menu.actions() if action.menu()}
    assert any("Restore and segment" in action.text() for action in submenus["Segment"].actions())


def test_after_make_psf_the_specimen_is_the_image_and_never_its_psf(viewer, dock, run):
    scan = viewer.add_image(SCENE.image, name="scan")
    before, maker = dock("Restore and segment"), dock("Make PSF")
    maker.kind.value = "Gaussian"
    run(maker)
    widget, psf = dock("Deconvolve"), viewer.layers["scan PSF"]
    widget.blur.mode.value = "From a layer"
    for own in (before, widget):
        assert (own.input.layer, own.blur.layer.layer) == (scan, psf)
    widget.blur.layer.choose(scan)
    assert "the image itself" in run(widget)
    widget.blur.layer.choose(viewer.add_image(phantoms.blobs((80, 80), size=3), name="other"))
    assert "as a specimen does" in run(widget)
    widget.input.choose(psf)
    assert "'scan PSF' is a PSF" in run(widget)


@pytest.mark.parametrize(
    ("axes", "tiles", "said"),
    [("YX", (40, 40), "miss the rest"), ("YX", None, "unfinished"), ("TYX", None, "not reached")],
)
def test_measure_knows_a_stopped_run_even_after_saving(
    viewer, dock, run, tmp_path, axes, tiles, said
):
    from napari.layers import Layer

    from napari_vbseg.plugin.layer_pictures import picture_of
    from napari_vbseg.plugin.solver_task import solver_task
    from napari_vbseg.plugin.sources import Source

    image = viewer.add_image(SCENE.image if axes == "YX" else np.array([SCENE.image] * 2))
    recipe = vb.Recipe(vb.SegmentOptions(2), [vb.Channel(SCENE.psf)], axes, tile_shape=tiles)
    task = solver_task(Source.of(image, picture_of(image), recipe), recipe)
    first = next(step for step in task.steps if step.estimate).estimate()
    labels = viewer.add_layer(Layer.create(*task.full(first)[1]))
    measure = dock("Measure")
    assert said in run(measure)
    labels.save(str(tmp_path / "a.ome.tif"), plugin="napari-vbseg")
    measure.input.choose(*viewer.open(tmp_path / "a.ome.tif", plugin="napari-vbseg"))
    assert "stopped" in run(measure)
