"""Unmixing against dense algebra and simulated scenes, and through its command and widget."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment, nnls

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.core.steps import finish
from napari_vbseg.estimate.preprocessing import observe
from napari_vbseg.estimate.spectral.noise import bands_of
from napari_vbseg.files.spectra import read_spectra
from napari_vbseg.inference.separation import Mix, Separation
from napari_vbseg.methods.registry import solver_for
from napari_vbseg.methods.solver import Data
from napari_vbseg.models.bands import BandNoise
from napari_vbseg.models.noise import NoiseCurve
from napari_vbseg.operators.mixing import inverses

COUNTS, SOURCES, SPECTRA = phantoms.dye_scene((96, 96), 60, seed=1)
SMALL = COUNTS[:, :40, :48]


def angles(found, true):
    """In degrees, from each true spectrum to the one that is matched with it."""
    found, true = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (found, true))
    degrees = np.degrees(np.arccos(np.clip(true @ found.T, -1, 1)))
    return degrees[linear_sum_assignment(degrees)]


def error(image, truth=SOURCES):
    return np.mean((image - truth) ** 2)


def by_pixel(image, spectra):
    pixels = image.reshape(len(image), -1).T.astype(float)
    return np.transpose([nnls(spectra.T, own)[0] for own in pixels]).reshape(-1, *image.shape[1:])


def codes(result):
    return {note.code for note in result.notes} - {"ignored-pixels"}


@pytest.fixture(scope="module")
def known():
    return vb.unmix(COUNTS, SPECTRA)


@given(count=st.integers(1, 5), seed=st.integers(0, 99))
def test_the_inverses_are_those_of_lapack(count, seed):
    roots = np.random.default_rng(seed).normal(size=(7, count, 3))
    blocks, diagonal = roots @ roots.swapaxes(1, 2), np.full((count, 7), 0.1)
    expected = np.linalg.inv(blocks + 0.1 * np.eye(count))
    found = inverses(blocks.transpose(1, 2, 0), diagonal).transpose(2, 0, 1)
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_with_its_weights_held_the_posterior_is_the_dense_one(monkeypatch):
    rng, shape, spectra = np.random.default_rng(0), (10, 10), np.array([[1, 0.6, 0.1], [0.4, 1, 1]])
    truth = np.maximum(3 * rng.normal(size=(2, 1, 10)) + rng.normal(size=(2, *shape)), 0)
    data = np.tensordot(spectra.T, truth, 1) + rng.normal(size=(3, *shape))
    variances, strengths = np.array([1.0, 2, 0.5]), (0.05, 0.2)
    noise = BandNoise([NoiseCurve(np.zeros(1), np.array([own]), 1e-12) for own in variances])
    bands = bands_of([observe(own, None) for own in data], noise)
    state = Separation(bands, Mix(spectra, np.zeros(3), noise), np.ones(2))
    for source, own in zip(state.sources, strengths, strict=True):
        source.smoothing = held = np.full_like(source.smoothing, own)
        monkeypatch.setattr(source, "_unlinked", lambda _, held=held: held)
    state.reweigh()
    for _ in range(400):
        state.advance()

    # The prior, from its definition, on the periodic grid with its unobserved margin.
    grid, prior = state.sources[0].problem.grid, state.sources[0].prior
    side = grid.shape[-1]
    step = np.roll(np.eye(side), 1, 1) - np.eye(side)
    laplacian = np.kron(step.T @ step, np.eye(side)) + np.kron(np.eye(side), step.T @ step)
    roughness = prior.first * laplacian + prior.second * laplacian @ laplacian
    seen = np.eye(side**2)[grid.pad(np.ones((1, *shape))).ravel() > 0]
    whitened = np.kron(spectra.T / np.sqrt(variances)[:, None], seen)
    precision = whitened.T @ whitened + np.kron(np.diag(strengths), roughness)
    evidence = whitened.T @ (data / np.sqrt(variances)[:, None, None]).ravel()
    root = np.linalg.cholesky(precision)
    mode = nnls(root.T, np.linalg.solve(root, evidence))[0].reshape(2, -1) @ seen.T
    assert np.any(mode == 0)
    np.testing.assert_allclose(state.amounts, mode, atol=5e-3)

    middle = np.flatnonzero(seen[55])[0] + np.array([0, side**2])
    exact = np.linalg.inv(precision)[np.ix_(middle, middle)]
    np.testing.assert_allclose(state.covariance()[..., 55], exact, rtol=0.05)


def test_known_spectra_halve_the_error_of_least_squares(known):
    assert known.image.shape == known.variance.shape == SOURCES.shape
    assert known.image.dtype == known.variance.dtype == np.float32
    assert known.converged and known.image.min() >= 0 and not codes(known)
    np.testing.assert_array_equal(known.spectra, SPECTRA)
    assert error(known.image) < 0.35 * error(by_pixel(COUNTS, SPECTRA))


@pytest.mark.parametrize("tile_shape", [None, (96, 48)])
def test_a_sparse_dim_dye_keeps_its_total(tile_shape):
    counts, sources, spectra = phantoms.dye_scene((96, 96), 20, seed=1)
    image = np.asarray(vb.unmix(counts, spectra, tile_shape=tile_shape).image)
    np.testing.assert_allclose(image.sum((1, 2)), sources.sum((1, 2)), rtol=0.06)


@pytest.mark.parametrize("gain", [1, 2.7])
def test_sources_without_structure_are_not_taken_for_noise(gain):
    rng = np.random.default_rng(0)
    truth = 200 * rng.random((3, 64, 64))
    image = gain * rng.poisson(np.tensordot(SPECTRA.T, truth, 1))
    found, plain = vb.unmix(image, gain * SPECTRA).image, by_pixel(image, gain * SPECTRA)
    assert error(found, truth) < 1.1 * error(plain, truth)


def test_the_intervals_cover_the_truth_without_being_vague(known):
    squares, is_bright = (known.image - SOURCES) ** 2, SOURCES > 6
    assert 0.9 < np.mean((squares < 1.96**2 * known.variance)[is_bright]) < 0.995
    assert 0.4 < squares.mean() / known.variance.mean() < 1.5


def test_a_stack_gains_from_its_neighbouring_planes():
    counts, sources, spectra = phantoms.dye_scene((12, 32, 32), 20, seed=3)
    linked, apart = (vb.unmix(counts, spectra, by_plane=own).image for own in (False, True))
    assert error(linked, sources) < 0.8 * error(apart, sources)


@pytest.mark.parametrize("offsets", [[100] * 8, [100, 130, 90, 200, 100, 150, 110, 95]])
def test_a_cameras_offsets_are_found(offsets, known):
    noise = np.random.default_rng(0).normal(0, 1, COUNTS.shape)
    result = vb.unmix(np.round(3 * COUNTS + np.reshape(offsets, (8, 1, 1)) + noise), SPECTRA)
    np.testing.assert_allclose(result.offsets, offsets, atol=0.3)
    assert error(result.image / 3) < 1.3 * error(known.image)


def test_a_dye_that_is_everywhere_is_no_offset():
    truth = SOURCES + 15
    image = np.tensordot(SPECTRA.T, truth, 1) + np.random.default_rng(0).normal(size=COUNTS.shape)
    assert abs(np.mean(vb.unmix(image, SPECTRA).image - truth)) < 0.3


def test_an_offset_under_a_full_field_gets_a_note():
    rng = np.random.default_rng(0)
    image = 300 + 2 * rng.poisson(np.tensordot(SPECTRA.T, 10 * SOURCES + 1500, 1))
    assert "offset-unknown" in codes(vb.unmix(image, SPECTRA, max_iterations=2))
    assert not codes(vb.unmix(image, SPECTRA, offset=300, max_iterations=2))
    assert not codes(vb.unmix((image - 300) // 2, SPECTRA, max_iterations=2))


def test_blind_unmixing_finds_the_dyes():
    counts, sources, spectra = phantoms.dye_scene((128, 128), 150, seed=1)
    result = vb.unmix(counts)
    assert result.spectra.shape == (3, 8) and not codes(result)
    assert angles(result.spectra, spectra).mean() < 4
    assert error(result.image, sources) < error(by_pixel(counts, spectra), sources)


def test_blind_unmixing_finds_a_dark_material_and_a_rare_one():
    image, _, spectra = phantoms.landscape(80, 24, seed=11)
    result = vb.unmix(image, max_iterations=1)
    assert len(result.spectra) == 4 and not result.offsets.any()
    assert angles(result.spectra, spectra).mean() < 3.5


def test_materials_that_vary_get_their_typical_spectra():
    image, _, spectra = phantoms.landscape(80, 24, variation=0.1, seed=11)
    assert angles(vb.unmix(image, n_sources=4, max_iterations=1).spectra, spectra).mean() < 2.5


@pytest.mark.parametrize("shift", [0, 0.003])
def test_like_spectra_get_a_note_and_a_wide_variance(shift, known):
    spectra = phantoms.emission_spectra((0.2, 0.4, 0.4 + shift), 8, 0.13)
    counts = np.random.default_rng(0).poisson(np.tensordot(spectra.T, SOURCES, 1))
    result = vb.unmix(counts, spectra, names=["a", "b", "c"])
    assert result.separable == (True, False, False)
    assert any(note.code == "sources-inseparable" and "b, c" in note for note in result.notes)
    assert error(result.image[1:].sum(0), SOURCES[1:].sum(0)) < 4 * error(known.image)
    squares = (result.image - SOURCES) ** 2
    assert np.mean(squares[1:] < 1.96**2 * result.variance[1:]) > 0.9


def test_other_doubts_are_noted():
    assert codes(vb.unmix(COUNTS, n_sources=5, max_iterations=2)) == {"sources-inseparable"}
    assert "more sources than channels" in vb.unmix(SMALL[2:4], SPECTRA[:, 2:4]).notes[0]
    assert codes(vb.unmix(COUNTS, SPECTRA[1:], max_iterations=2)) == {"spectra-misfit"}
    assert "channel-axis" in codes(vb.unmix(SMALL[1:6:2].T, n_sources=2, max_iterations=1))


@settings(max_examples=4)
@given(power=st.integers(-6, 6), axis=st.integers(-3, 2), order=st.permutations(range(3)))
def test_units_axes_and_order_do_not_matter(power, axis, order):
    image = SMALL + np.random.default_rng(0).normal(size=SMALL.shape)
    expected = vb.unmix(image, SPECTRA, max_iterations=6).image[order]
    changed = np.moveaxis(image * 10.0**power, 0, axis)
    found = vb.unmix(changed, 4 * SPECTRA[order], channel_axis=axis, max_iterations=6).image
    np.testing.assert_allclose(4 * found / 10.0**power, expected, atol=0.1)


@pytest.mark.parametrize("channels", [slice(None), slice(1, 6, 2)])
@pytest.mark.parametrize("truth", [SOURCES, 60.0 * np.eye(3)[:, phantoms.mosaic((48, 48)) - 1]])
def test_noiseless_data_are_hardly_smoothed(truth, channels):
    spectra = SPECTRA[:, channels]
    result = vb.unmix(np.tensordot(spectra.T, truth, 1), spectra)
    assert np.sqrt(error(result.image, truth)) < 0.005 * truth.max()


def test_gaps_hot_pixels_and_a_mask(known):
    image, mask = COUNTS.astype(float), np.ones(COUNTS.shape[1:], bool)
    image[2, 20:40, 20:40], image[:, 50, 50], image[4, 70, 30], mask[:, 90:] = (
        np.nan,
        np.nan,
        5e3,
        0,
    )
    before = image.copy()
    result = vb.unmix(image, SPECTRA, mask=mask)
    np.testing.assert_array_equal(image, before)
    assert not result.image[:, ~mask].any() and np.isfinite(result.variance).all()
    assert error(result.image[:, mask], SOURCES[:, mask]) < 1.3 * error(known.image)


def test_a_saturated_channel_is_told_by_the_others():
    bright = np.random.default_rng(0).poisson(np.tensordot(SPECTRA.T, 10 * SOURCES, 1))
    clipped = bright.copy()
    clipped[3] = np.minimum(bright[3], 80)
    errors = [error(vb.unmix(own, 10 * SPECTRA).image) for own in (bright, clipped)]
    assert errors[1] < 1.5 * errors[0]


@pytest.mark.parametrize("spectra", [None, SPECTRA])
@pytest.mark.parametrize("shape", [(8, 12, 9), (8, 1, 7, 5), (8, 2, 2), (8, 1, 1)])
@pytest.mark.parametrize("level", [0, 5, None])
def test_blank_and_tiny_images(spectra, shape, level):
    image = np.random.default_rng(0).poisson(9, shape) if level is None else np.full(shape, level)
    result = vb.unmix(image, spectra, max_iterations=4)
    assert result.image.shape[1:] == shape[1:]
    assert np.isfinite([result.image, result.variance]).all()
    assert level != 0 or result.image.max() < 1e-3


def test_a_dead_channel_does_not_spoil_the_spectra():
    image = np.zeros((9, 96, 96))
    rng = np.random.default_rng(0)
    image[:8] = rng.normal(50 + 2 * rng.poisson(np.tensordot(SPECTRA.T, 4 * SOURCES, 1)))
    found = vb.unmix(image, max_iterations=1).spectra
    assert len(found) == 3 and angles(found, np.pad(SPECTRA, ((0, 0), (0, 1)))).mean() < 5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"spectra": SPECTRA.T}, "Transpose"),
        ({"spectra": SPECTRA[:, :5]}, "5 values, but the image has 8 channels"),
        ({"spectra": -SPECTRA}, "negative"),
        ({"spectra": SPECTRA * [[1], [0], [1]]}, "Spectrum 2 is all zero"),
        ({"spectra": SPECTRA * np.nan}, "NaN"),
        ({"spectra": [[1, 2], [3]]}, "one length"),
        ({"spectra": SPECTRA, "n_sources": 2}, "3 spectra"),
        ({"spectra": "absent.csv"}, "absent.csv could not be read"),
        ({"n_sources": 9}, "9 sources cannot be told apart in 8 channels"),
        ({"names": ["a", "a"], "n_sources": 2}, "different name"),
        ({"device": "cuda"}, "only on the device"),
        ({"offset": [1, 2]}, "2 offsets for 8"),
        ({"image": SMALL[:1]}, "two channels"),
        ({"image": SMALL[:1], "spectra": "dyes.csv"}, "two channels"),
        ({"image": SMALL[0]}, "3 or 4 axes"),
    ],
)
def test_refusals_name_their_cause(arguments, cause):
    with pytest.raises(vb.InputError, match=cause):
        vb.unmix(**{"image": SMALL} | arguments)


def test_an_estimate_on_the_way_stays_as_it_was():
    solver = solver_for(vb.UnmixOptions(SPECTRA, max_iterations=4))
    steps = solver.steps(Data(list(SMALL), [vb.Channel()] * 8))
    early = next(step for step in steps if step.estimate).estimate
    before = early()[0]
    assert finish(steps)[0].stop_reason == "iteration limit"
    assert before.stop_reason == "interrupted"
    np.testing.assert_array_equal(early()[0].image, before.image)


def test_tiles_agree_with_the_whole(known, tmp_path):
    mask = np.ones(COUNTS.shape[1:], bool)
    mask[:, :50] = False
    tiled = vb.unmix(COUNTS, SPECTRA, tile_shape=(48, 32), mask=mask, store=tmp_path / "tiles")
    image = np.asarray(tiled.image)
    assert not image[:, ~mask].any()
    assert error(image[:, mask], known.image[:, mask]) < 0.2 * error(known.image)


NAMED = ("GFP", "Cy 3")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0.5,0.25,0\n0,1,0.5", ()),
        ("0.5 0\n0.25  1\n0 0.5\n", ()),
        ("# GFP,Cy 3\n5e-1,0\n.25,1\n0,.5\n", NAMED),
        (
            "\ufeffWavelength (nm);GFP;Cy 3;\r\n500;0,5;;\r\n520;0,25;1;\r\n540;0;0,5;\r\n;;;\r\n",
            NAMED,
        ),
        ("Exported today\n\nChannel\tGFP\tCy 3\nCh1\t0.5\t0\nCh2\t0.25\t1\nCh3\t0\t0.5", NAMED),
        (" ,Slice,GFP,Cy 3\n1,1,0.5,0\n2,2,0.25,1\n3,3,0,0.5", NAMED),
        ('dye,500,520,540\nGFP,0.5,0.25,0\n"Cy 3",0,1,0.5', NAMED),
        ("dye,blue,green,red\nGFP,0.5,0.25,0\nCy 3,0,1,0.5", NAMED),
        ("GFP,0.5,0.25,0\nCy 3,0,1,0.5", NAMED),
        ('"GFP","Cy 3"\n"1",0.5,0\n"2",0.25,1\n"3",0,0.5', NAMED),
        ("Channel,GFP,Cy 3\n-,a.u.,(counts)\n1,0.5,0\n2,0.25,1\n3,0,0.5", NAMED),
        ("GFP,Cy 3,Channel,Remarks\n0.5,0,1,dim\n0.25,1,2,\n0,0.5,3,", NAMED),
        ("500,0.5,0\n520,0.25,1\n540,0,0.5", ()),
        (",0,1\n0,0.5,0\n1,0.25,1\n2,0,0.5", ()),
        (",0,1,2\n0,0.5,0.25,0\n1,0,1,0.5", ()),
        ("nm,488,561\n500,0.5,0\n520,0.25,1\n540,0,0.5", ("488", "561")),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_tables_as_people_save_them(text, names, encoding, tmp_path):
    text = text.lstrip("\ufeff") if encoding == "utf-16" else text
    (path := tmp_path / "spectra.csv").write_bytes(text.encode(encoding))
    spectra, found = read_spectra(path, 3)
    assert (spectra.tolist(), found) == ([[0.5, 0.25, 0], [0, 1, 0.5]], names)


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,0\n3,2",
        "a,1,3\nb,0,2",
        "1,3\n0,2",
        ",Ch1,Ch2\na,1,3\nb,0,2",
        "x,a,b\nC1,1,0\nC2,3,2",
    ],
)
def test_a_square_table_is_read_by_its_labels(text, tmp_path):
    (path := tmp_path / "spectra.csv").write_text(text)
    assert read_spectra(path, 2)[0].tolist() == [[1, 3], [0, 2]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no numbers"),
        ("1,2,3\n4,n/a,6\n1,1,1", "text among its numbers, such as 'n/a'"),
        ("Channel,a,b\n1,0.5*,0\n2,0.25,1\n3,0,0.5", "text among"),
        ("a,b\n" + "1,2\n" * 9, "9 values"),
    ],
)
def test_a_table_that_cannot_be_used(text, cause, tmp_path):
    (path := tmp_path / "spectra.csv").write_text(text)
    with pytest.raises(vb.InputError, match=f"spectra.csv: .*{cause}"):
        read_spectra(path, 3)


def test_a_square_data_frame_is_read_by_its_labels():
    spectra = SPECTRA[:, 1:6:2]
    for frame in pd.DataFrame(spectra.T, columns=[*"abc"]), pd.DataFrame(spectra, index=[*"abc"]):
        result = vb.unmix(SMALL[1:6:2], frame, max_iterations=1)
        assert (result.spectra.tolist(), result.names) == (spectra.tolist(), tuple("abc"))


def test_a_result_is_saved_and_replayed(tmp_path):
    image = np.moveaxis(SMALL, 0, -1)
    result = vb.unmix(image, n_sources=2, channel_axis=-1, names=["a", "b"])
    vb.save_result(tmp_path / "result.ome.zarr", result)
    loaded = vb.load_result(tmp_path / "result.ome.zarr")
    assert (loaded.names, loaded.options) == (result.names, result.options)
    for name in ("image", "variance", "spectra"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(result, name))
    for learnt in (False, True):
        vb.save_recipe(vb.recipe_of(loaded, learnt), tmp_path / "recipe.json", overwrite=True)
        again = vb.run_recipe(vb.load_recipe(tmp_path / "recipe.json"), image)
        np.testing.assert_array_equal(np.moveaxis(again.image, -1, 0), result.image)


def test_a_time_series_keeps_its_spectra(tmp_path):
    movie = np.array([SMALL, SMALL[:, ::-1] // 2])
    series = vb.run_recipe(vb.Recipe(vb.UnmixOptions(n_sources=2), axes="TCYX"), movie)
    assert series.image.shape == (2, 2, 40, 48) and not series.unreached
    np.testing.assert_array_equal(series.frames[0, 0].spectra, series.frames[1, 0].spectra)
    vb.save_result(tmp_path / "movie.ome.zarr", series)
    np.testing.assert_array_equal(vb.load_result(tmp_path / "movie.ome.zarr").image, series.image)


@pytest.fixture
def table(tmp_path):
    pd.DataFrame(SPECTRA.T, columns=["DAPI", "=GFP", "Cy3"]).to_csv(tmp_path / "dyes.csv")
    return tmp_path / "dyes.csv"


def test_the_command(vbseg, table):
    tifffile.imwrite("in/a.tif", SMALL, imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite("in/b.tif", SMALL[:5])
    assert "8 values, but the image has 5" in vbseg(
        "unmix", "in", "--spectra", table, "-o", "out", status=1
    )
    sources = vb.read_picture("out/a_sources.ome.tif")
    assert (sources.axes, sources.channel_names) == ("CYX", ("DAPI", "=GFP", "Cy3"))
    np.testing.assert_array_equal(sources.data, vb.unmix(SMALL, table).image)
    spectra, names = read_spectra("out/a_spectra.csv", 8)
    assert names == sources.channel_names and np.allclose(spectra, SPECTRA)
    assert len(pd.read_csv("out/summary.csv")) == 2
    vbseg("unmix", "in/a.tif", "--recipe", "out/a_recipe.json", "-o", "again")
    np.testing.assert_array_equal(tifffile.imread("again/a_sources.ome.tif"), sources.data)


def test_the_widget(viewer, dock, run, table, file_dialog, tmp_path):
    layer = viewer.add_image(SMALL, name="cells", scale=(1, 2, 2), translate=(0, 5, 7))
    widget = dock("Unmix")
    widget.spectra.value = table
    assert "Separated 3 sources" in run(widget)
    expected = vb.unmix(SMALL, table).image
    for own, name in zip(expected, ("DAPI", "=GFP", "Cy3"), strict=True):
        shown = viewer.layers[f"cells unmixed {name}"]
        np.testing.assert_array_equal(shown.data, own)
        np.testing.assert_allclose(shown.data_to_world((3, 4)), layer.data_to_world((0, 3, 4))[1:])
    assert len(widget.plot._others) == 3
    viewer.cursor.position = (4, 11, 15)
    assert f"Cy3: {expected[2, 3, 4]:.4g} ±" in widget.under_cursor.value
    widget.view.uncertainty.value = True
    assert "cells standard deviation Cy3" in viewer.layers

    file_dialog(tmp_path / "recipe.json")
    widget.save_button.native.click()
    widget.spectra.line_edit.value, widget.n_sources.value = "", 2
    assert "Found 2 sources" in run(widget) and "cells unmixed Cy3" not in viewer.layers
    widget.load_button.native.click()
    run(widget)
    np.testing.assert_array_equal(viewer.layers["cells unmixed Cy3"].data, expected[2])
    file_dialog(tmp_path / "saved.csv")
    widget.export_button.native.click()
    np.testing.assert_allclose(read_spectra(tmp_path / "saved.csv", 8)[0], SPECTRA)

    from napari_vbseg.plugin.saving import commands

    commands.save_work(viewer, tmp_path / "work.ome.zarr")
    viewer.layers.clear()
    before = widget.series
    commands.open_work(viewer, tmp_path / "work.ome.zarr")
    assert dock("Unmix").series is not before
    np.testing.assert_array_equal(dock("Unmix").result.image, expected)
    assert viewer.layers["cells unmixed Cy3"].colormap.name == "#ff30c0"


@pytest.mark.parametrize(
    ("image", "axes", "shape"),
    [
        (np.moveaxis(SMALL[1:6:2], 0, -1), "YXC", (40, 48)),
        (np.array([SMALL[1:6:2]] * 2), "TCYX", (2, 3, 40, 48)),
    ],
)
def test_layers_of_colour_and_of_time(model, image, axes, shape):
    from napari_vbseg.plugin.layer_functions import unmix_layer

    layers = unmix_layer(model.add_image(image), SPECTRA[:2, 1:6:2], axes=axes, max_iterations=2)
    assert [data.shape for data, _, _ in layers] == [shape] * 2
