"""A blur that varies: against dense algebra and scenes that are blurred without the operator."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from dense import convolution_matrix
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from test_operators import CORRELATED, matrix_of

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.estimate.crops import informative_crops
from napari_vbseg.estimate.preprocessing import observe
from napari_vbseg.inference.admm import ADMM
from napari_vbseg.models.problem import Problem
from napari_vbseg.operators.convolution import Whitening
from napari_vbseg.operators.differences import Differences
from napari_vbseg.operators.varying_blur import blur_of

SIDE, SIGMAS, MARGIN = 96, (0.8, 3.0), 12
ROWS = np.linspace(0, SIDE - 1, 5)
GAUSSIANS = [vb.gaussian_psf(sigma) for sigma in np.linspace(*SIGMAS, 5)]
PSF = vb.VaryingPsf(GAUSSIANS, [(y, 0) for y in ROWS])


def blurred_by_row(truth):
    """Each row spreads by a Gaussian that widens downwards. The margin is then cut off."""
    image, sigmas = np.zeros(truth.shape), np.interp(range(len(truth)), ROWS[::4] + MARGIN, SIGMAS)
    for y, sigma in enumerate(sigmas):
        rows = ndimage.gaussian_filter1d(np.eye(len(truth))[y], sigma, mode="constant")
        image += np.outer(rows, ndimage.gaussian_filter1d(truth[y], sigma))
    return image[MARGIN:-MARGIN, MARGIN:-MARGIN]


WIDER = (phantoms.blobs((SIDE + 2 * MARGIN,) * 2, size=2.5) - 1).astype(float)
TRUTH = WIDER[MARGIN:-MARGIN, MARGIN:-MARGIN]
IMAGE = blurred_by_row(WIDER) + np.random.default_rng(0).normal(0, 0.02, TRUTH.shape)
IMAGE = IMAGE.astype(np.float32)


def error(image, truth=TRUTH):
    return float(np.sqrt(np.mean((image - truth) ** 2)))


@pytest.fixture(scope="module")
def restored():
    return vb.deconvolve(IMAGE, PSF)


@pytest.fixture(scope="module")
def segmented():
    return vb.segment(IMAGE, PSF, n_classes=2)


def tiny():
    """An operator, and its matrix with each column from the PSF of that pixel's plane."""
    psfs = np.random.default_rng(0).random((3, 3, 3, 3)) ** 3
    psfs /= psfs.sum(axis=(1, 2, 3), keepdims=True)
    operator = blur_of(vb.VaryingPsf(psfs, [0, 1.5, 3]), (4, 2, 2), None)
    grid = operator.domain
    planes = np.indices(grid.shape)[0].ravel() - grid.interior[0].start
    shares = (np.interp(planes, [0, 1.5, 3], unit) for unit in np.eye(3))
    parts = zip(psfs, shares, strict=True)
    return operator, sum(convolution_matrix(psf, grid.shape) * share for psf, share in parts)


def test_each_pixel_spreads_by_the_psf_of_its_place():
    operator, matrix = tiny()
    np.testing.assert_allclose(
        matrix_of(operator.forward, operator.domain.shape), matrix, atol=1e-5
    )


def test_whitening_follows_the_blur_and_the_gram_bounds_it():
    operator, matrix = tiny()
    grid, rng = operator.domain, np.random.default_rng(0)
    whitening = Whitening(grid, CORRELATED.whitening(grid.shape))
    operator = replace(operator, whitening=whitening)
    matrix = matrix_of(whitening.forward, grid.shape) @ matrix
    field, weight = rng.random((2, *grid.shape), np.float32)
    np.testing.assert_allclose(operator.forward(field).ravel(), matrix @ field.ravel(), atol=1e-5)
    np.testing.assert_allclose(operator.adjoint(field).ravel(), field.ravel() @ matrix, atol=1e-5)
    gram, exact = operator.gram(weight), matrix.T * weight.ravel() @ matrix
    np.testing.assert_allclose(gram.diagonal.ravel(), exact.diagonal(), atol=1e-5)
    assert np.all(gram.bound(field).ravel() >= abs(exact) @ field.ravel())
    assert np.linalg.eigvalsh(np.diag(gram.majorant.ravel()) - exact).min() > 0


def test_admm_reaches_the_dense_solution():
    operator, matrix = tiny()
    shape = operator.domain.shape
    data, weight = np.random.default_rng(1).uniform(0.5, 1.5, (2, *shape)).astype(np.float32)
    solver = ADMM(operator, Differences(np.ones(3)), np.zeros_like(data))
    for _ in range(300):
        solver.step(data, weight, np.full_like(data, 0.01), 0.01)
    laplacian = -ndimage.laplace(np.pad(np.ones((1, 1, 1)), 1), mode="constant")
    weighted = matrix.T * weight.ravel()
    system = weighted @ matrix + 0.01 * convolution_matrix(laplacian, shape)
    exact = np.linalg.solve(system, weighted @ data.ravel())
    np.testing.assert_allclose(solver.image.ravel(), exact, atol=2e-3)


@given(st.lists(st.tuples(*[st.integers(0, 30)] * 3), min_size=2, max_size=9, unique=True))
def test_shares_are_a_blend_that_meets_each_psf_at_its_position(positions):
    psf = vb.VaryingPsf([np.ones((3, 3, 3))] * len(positions), positions)
    np.testing.assert_allclose(psf.shares(psf.positions.T), np.eye(len(positions)), atol=1e-4)
    shares = psf.shares(np.random.default_rng(0).uniform(-50, 80, (3, 40)))
    assert shares.min() >= 0
    np.testing.assert_allclose(shares.sum(axis=0), 1, atol=1e-5)


def test_many_psfs_cost_few_convolutions():
    psfs = [vb.gaussian_psf(sigma)[None] for sigma in np.linspace(1, 2, 20)]
    operator = blur_of(vb.VaryingPsf(psfs, [(y, 0) for y in range(0, 100, 5)]), (1, 96, 30), None)
    assert len(operator.terms) <= 4
    point = operator.domain.pad(np.pad([[[1]]], [(0, 0), (50, 45), (15, 14)]))
    seen = operator.forward(point)[operator.domain.interior][0, 45:56, 10:21]
    assert np.linalg.norm(seen - psfs[10][0]) < 0.03 * np.linalg.norm(psfs[10])


def test_crops_keep_the_blur_of_where_they_came_from():
    rows = np.indices((400, 400))[0]
    crops = informative_crops(observe(rows + np.random.default_rng(0).random(rows.shape), None))
    psf = vb.VaryingPsf([np.ones((1, 3, 3)) / 9] * 2, [(0, 0), (399, 0)])
    blur = Problem.of(crops, psf).instrument
    share = np.broadcast_to(blur.shares[1], blur.domain.shape)[blur.domain.interior]
    assert crops.values.size < rows.size and np.ptp(crops.places[1]) > 100
    np.testing.assert_allclose(
        399 * share[crops.inside], crops.source[crops.inside] // 1, atol=0.01
    )


def test_it_restores_better_than_any_one_psf_and_knows_where_it_is_less_sure(restored):
    best = min(error(vb.deconvolve(IMAGE, psf).image) for psf in PSF.psfs[1:4])
    assert 20 * np.log10(best / error(restored.image)) > 1.5
    assert restored.noise_sd == pytest.approx(0.02, rel=0.15)
    top, bottom = restored.variance[:20].mean(), restored.variance[-20:].mean()
    assert bottom > 1.5 * top
    assert np.mean(np.abs(restored.image - TRUTH) < 1.96 * np.sqrt(restored.variance)) > 0.9


def test_it_labels_better_than_the_middle_psf(segmented):
    single = vb.segment(IMAGE, PSF.psfs[2], n_classes=2)
    ours, theirs = (np.mean(own.labels != 1 + TRUTH) for own in (segmented, single))
    assert ours < 0.6 * theirs


def test_tiles_have_the_blur_of_their_place(restored, segmented):
    tiled = vb.deconvolve(IMAGE, PSF, tile_shape=(32, 96))
    assert error(tiled.image, restored.image) < 0.2 * error(restored.image)
    assert tiled.variance[-20:].mean() == pytest.approx(restored.variance[-20:].mean(), rel=0.2)
    labels = vb.segment(IMAGE, PSF, n_classes=2, tile_shape=(32, 96)).labels
    assert np.mean(labels != segmented.labels) < 0.015


def test_a_stored_run_is_not_resumed_with_other_positions(tmp_path):
    image, moved = IMAGE[:40, :40], vb.VaryingPsf(PSF.psfs, PSF.positions / 2)
    vb.deconvolve(image, PSF, store=tmp_path / "run")
    with pytest.raises(vb.InputError, match="run"):
        vb.deconvolve(image, moved, store=tmp_path / "run")


def test_positions_are_resampled_with_the_psfs(restored):
    fine = [vb.gaussian_psf(2 * sigma) for sigma in np.linspace(*SIGMAS, 5)]
    psf = vb.VaryingPsf(fine, 2 * PSF.positions)
    result = vb.deconvolve(IMAGE, psf, spacing=1, psf_spacing=0.5)
    assert error(result.image) < 1.05 * error(restored.image)


def test_channels_may_have_a_varying_and_a_plain_psf():
    plain = ndimage.gaussian_filter(TRUTH, 4) + np.random.default_rng(1).normal(0, 0.1, TRUTH.shape)
    first, _ = vb.segment_channels([IMAGE, plain], [PSF, vb.gaussian_psf(4)], n_classes=2)
    assert np.mean(first.labels != 1 + TRUTH) < 0.04


def test_a_recipe_and_a_save_keep_it(restored, segmented, tmp_path):
    vb.save_recipe(vb.recipe_of(restored), tmp_path / "recipe.json")
    assert json.loads((tmp_path / "recipe.json").read_text())["format_version"] == 3
    again = vb.run_recipe(vb.load_recipe(tmp_path / "recipe.json"), IMAGE)
    np.testing.assert_array_equal(again.image, restored.image)

    vb.save_result(tmp_path / "a.ome.zarr", segmented)
    loaded, strokes = vb.load_result(tmp_path / "a.ome.zarr"), np.zeros(TRUTH.shape, int)
    np.testing.assert_array_equal(loaded.setup.psf.positions, PSF.positions)
    strokes[80, 10:20] = 1
    np.testing.assert_array_equal(*(vb.revise(own, strokes).image for own in (loaded, segmented)))


def test_the_optics_follow_a_deep_stack_in_either_order():
    points = np.zeros((40, 17, 17))
    points[[8, 30], 8, 8] = 1
    exact = phantoms.deep_photograph(points)
    for order in (1, -1):
        psf = vb.depth_varying_psf(**phantoms.OIL_ON_CELLS, planes=40, deepest_first=order < 0)
        blur = blur_of(psf, points.shape, None)
        seen = blur.forward(blur.domain.pad(points[::order]))[blur.domain.interior][::order]
        for part in (slice(20), slice(20, 40)):
            assert np.linalg.norm((seen - exact)[part]) < 0.04 * np.linalg.norm(exact[part])


def bead_image():
    beads = np.zeros((SIDE + 2 * MARGIN, 200))
    beads[MARGIN + np.array([12, 12, 48, 84, 84]), [40, 160, 100, 40, 160]] = 1e5
    return np.random.default_rng(0).poisson(20 + blurred_by_row(beads))


def test_beads_give_the_psf_where_they_lie():
    # Two of the five regions are empty.
    psf = vb.varying_psf_from_beads(bead_image(), (5, 1))
    np.testing.assert_allclose(psf.positions, [(0, y, 0) for y in (12, 48, 84)], atol=0.5)
    widths = 2.355 * np.interp([12, 48, 84], ROWS[::4], SIGMAS)
    np.testing.assert_allclose([vb.psf_fwhm(own).mean() for own in psf.psfs], widths, rtol=0.06)


def test_crowded_beads_are_used_but_a_neighbour_s_side_lobe_is_not():
    beads = np.zeros((90, 60))
    beads[[22, 40, 54, 65], [20, 30, 45, 45]] = 1, 1, 1, 0.1
    image = np.random.default_rng(0).poisson(20 + 1e5 * ndimage.gaussian_filter(beads, 2))
    psf = vb.varying_psf_from_beads(image, (3, 1))
    assert len(psf.psfs) == 2 and psf.positions[:, 1].max() < 60


def test_psfs_of_different_sizes_lose_their_camera_offset(restored):
    measured = vb.VaryingPsf([100 + 1e4 * np.pad(own, (5, 4)) for own in GAUSSIANS], PSF.positions)
    assert error(vb.deconvolve(IMAGE, measured).image, restored.image) < 0.1 * error(
        IMAGE, restored.image
    )


@pytest.mark.parametrize("positions", [PSF.positions / 10, PSF.positions + 500])
def test_positions_that_miss_the_image_get_a_note(positions, restored):
    result = vb.deconvolve(IMAGE, vb.VaryingPsf(GAUSSIANS, positions), max_iterations=1)
    assert [note.code for note in result.notes] == ["psf-positions"] and not restored.notes


TWO = [vb.gaussian_psf(1), vb.gaussian_psf(2)]
STACK = {"na": 1.4, "wavelength": 0.5, "spacing": (0.2, 0.1, 0.1), "planes": 9}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: vb.VaryingPsf(TWO[:1], [0]), "2 to 64"),
        (lambda: vb.VaryingPsf(TWO[0], range(9)), "all 2-D or all 3-D"),
        (lambda: vb.VaryingPsf(TWO, [0, 1, 2]), "needs a position"),
        (lambda: vb.VaryingPsf(TWO, [0, (1, 2)]), "needs a position"),
        (lambda: vb.VaryingPsf(TWO, [3, 3]), "same position"),
        (lambda: vb.VaryingPsf(TWO, [0, np.nan]), "NaN"),
        (lambda: vb.deconvolve(IMAGE, vb.VaryingPsf(TWO, [0, 9])), "image is 2-D"),
        (lambda: vb.deconvolve(IMAGE, vb.VaryingPsf([TWO[0], 0 * TWO[1]], np.eye(2))), "all zero"),
        (lambda: vb.deconvolve_myopic(IMAGE, PSF), "cannot be refined"),
        (lambda: vb.segment(IMAGE, PSF, method="gibbs"), "variational"),
        (lambda: vb.depth_varying_psf(**STACK, sample_index=1.515), "only if the sample's index"),
        (lambda: vb.depth_varying_psf(**STACK, sample_index=133), "sample's index must"),
        (lambda: vb.varying_psf_from_beads(bead_image(), (3,)), "each of 2 axes"),
        (lambda: vb.varying_psf_from_beads(bead_image()[30:66], (3, 1)), "Fewer than two"),
    ],
)
def test_a_refusal_names_its_cause(call, cause):
    with pytest.raises(vb.InputError, match=cause):
        call()


def test_the_command_takes_a_position_for_each_psf(vbseg, restored):
    tifffile.imwrite("in/a.tif", IMAGE)
    options = []
    for psf, y in zip(PSF.psfs, ROWS, strict=True):
        tifffile.imwrite(f"{y}.tif", psf)
        options += ["--psf", f"{y}.tif", "--psf-at", f"{y},0"]
    vbseg("deconvolve", "in", "-o", "out", *options)
    np.testing.assert_array_equal(tifffile.imread("out/a_restored.ome.tif"), restored.image)
    assert "one --psf-at for each" in vbseg("segment", "in", "-o", "b", *options[:-2], status=2)


def test_make_psf_serves_the_widgets_and_the_command(viewer, dock, run, vbseg):
    from napari_vbseg.plugin.saving.commands import open_work, save_work

    viewer.add_image(bead_image(), name="beads")
    maker = dock("Make PSF")
    maker.kind.value, maker.regions.value = "This bead image", "3x1"
    assert " to " in run(maker)
    viewer.layers["beads PSF"].save("psf.ome.tif", plugin="napari-vbseg")
    viewer.add_image(IMAGE, name="scan")
    widget = dock("Deconvolve")
    widget.blur.mode.value = "From a layer"
    assert "3 positions" in run(widget)
    expected = vb.deconvolve(IMAGE, vb.varying_psf_from_beads(bead_image(), (3, 1))).image
    assert error(viewer.layers["scan deconvolved"].data, expected) < 1e-3

    tifffile.imwrite("in/a.tif", IMAGE)
    vbseg("deconvolve", "in", "-o", "out", "--psf", "psf.ome.tif")
    assert error(tifffile.imread("out/a_restored.ome.tif"), expected) < 1e-3
    twice = ["--psf", "psf.ome.tif", "--psf-at", "0,0", "--psf", "psf.ome.tif", "--psf-at", "9,0"]
    assert "own positions" in vbseg("deconvolve", "in", "-o", "b", *twice, status=1)

    save_work(viewer, "work.ome.zarr")
    viewer.layers.clear()
    open_work(viewer, "work.ome.zarr")
    assert "3 positions" in run(widget)


def test_make_psf_follows_the_depth_for_each_channel(viewer, dock, run):
    from napari_vbseg.plugin.sources import layer_psfs

    geometry = {"scale": (1, 0.25, 0.1, 0.1), "axis_labels": tuple("czyx")}
    image = viewer.add_image(np.ones((2, 12, 40, 40)), name="stack", **geometry)
    maker = dock("Make PSF")
    maker.kind.value, maker.wavelength.value = "Confocal optics", "450 520"
    maker.sample.value, maker.by_depth.value = "1.35", "Deepest first"
    run(maker)
    _, green = layer_psfs(viewer.layers["stack PSF"], image, None)
    expected = vb.depth_varying_psf(**phantoms.OIL_ON_CELLS, planes=12, deepest_first=True)
    np.testing.assert_allclose(green.psf.positions, expected.positions, atol=1e-6)
    np.testing.assert_allclose(green.psf.psfs, expected.psfs, atol=1e-6)


def test_a_preview_has_the_blur_of_its_place(viewer):
    from napari_vbseg.plugin.layer_pictures import picture_of
    from napari_vbseg.plugin.solver_task import solver_task
    from napari_vbseg.plugin.sources import Source

    layer, region = viewer.add_image(IMAGE), (slice(56, 96), slice(10, 60))
    recipe = vb.Recipe(vb.DeconvolveOptions(), [vb.Channel(PSF)])
    ((shown, _, _),) = solver_task(
        Source.of(layer, picture_of(layer), recipe, region), recipe
    ).run()
    moved = vb.VaryingPsf(PSF.psfs, PSF.positions - (0, 56, 10))
    assert error(shown, vb.deconvolve(IMAGE[region], moved).image) < 1e-3
