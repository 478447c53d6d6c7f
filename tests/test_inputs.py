"""Ordinary awkward input, for every solver, through the function, the widget and the command."""

import os
from functools import cache
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from doors import Given, by_function
from scipy import ndimage
from typer.testing import CliRunner

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.cli import app

PSF = vb.gaussian_psf(1.2)
SEGMENT = {"solver": "segment", "psf": PSF, "n_classes": 2}
WITH_PSF = {"segment": SEGMENT, "deconvolve": {"solver": "deconvolve", "psf": PSF}}
GAUSSIAN = WITH_PSF | {"myopic": {"solver": "myopic"}}
FOUR = GAUSSIAN | {"denoise": {"solver": "denoise"}}
UNAIDED = {"segment unaided": {"solver": "segment"}}


def each(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


@pytest.fixture
def solve(door, case):
    return lambda image, **changes: door(image=image, **case | changes)


_plain = {}


def plain(case, image, **changes):
    """The function's outcome, which the three doors are all held against."""
    key = repr((case, changes)), image.shape, image.tobytes()
    if key not in _plain:
        _plain[key] = by_function(Given(image=image, **case | changes))
    return _plain[key]


@cache
def scene():
    return phantoms.simulate(phantoms.blobs((72, 80), size=5, seed=2), PSF, 0.06, seed=2)


def grey():
    return np.round(40 + 150 * scene().image)


def rms(difference):
    return np.sqrt(np.mean(np.square(difference, dtype=float)))


def assert_sound(outcome, shape):
    for field in (outcome.image, outcome.variance):
        assert (field.shape, field.dtype) == (shape, np.float32)
        assert np.isfinite(field).all()
    assert (outcome.variance > 0).all()


@each(FOUR)
@pytest.mark.parametrize("dtype", ["u1", ">u2", "<i2", "?", "f2"])
def test_any_type_gives_the_result_of_its_values_and_is_left_alone(solve, case, dtype):
    values = grey()[:40, :44]
    stretched = (values - values.min()) / np.ptp(values) * 65535
    values = {"u2": stretched, "i2": values - 120, "?": values > 115}.get(dtype[-2:], values)
    image = np.asfortranarray(np.repeat(values, 2, axis=1).astype(dtype))[:, ::2]
    image.flags.writeable = False
    before = image.copy()
    np.testing.assert_array_equal(solve(image).image, plain(case, before.astype(float)).image)
    np.testing.assert_array_equal(image, before)


@each(GAUSSIAN | UNAIDED)
@pytest.mark.parametrize(("factor", "pedestal"), [(1e-6, 0), (1e6, 0), (1, 3e4)])
def test_units_change_nothing_else(solve, case, factor, pedestal):
    image = scene().image.astype(float)
    first, scaled = plain(case, image), solve(image * factor + pedestal)
    assert rms((scaled.image.astype(float) - pedestal) / factor - first.image) < 5e-3
    assert np.median(scaled.variance / first.variance) == pytest.approx(factor**2, rel=0.02)
    assert scaled.noise_sd == pytest.approx(first.noise_sd * factor, rel=0.01)
    if case["solver"] == "segment":
        assert np.mean(first.labels != scene().labels) < 0.02
        assert np.mean(scaled.labels != first.labels) < 0.001
    else:
        assert rms(first.image - scene().truth) < 0.7 * rms(image - scene().truth)


@each(FOUR)
def test_spots_in_two_channels_keep_their_ratio_and_their_flux(solve):
    spots = np.zeros((64, 64))
    spots[10::14, 10::14] = 1
    spots = ndimage.convolve(ndimage.binary_dilation(spots).astype(float), PSF)
    counts = np.random.default_rng(0).poisson([10 + height * spots for height in (200, 1000)])
    light = (solve(counts, axes="CYX").image - 10).sum(axis=(1, 2))
    assert light == pytest.approx((counts - 10).sum(axis=(1, 2)), rel=0.01)
    assert light[1] / light[0] == pytest.approx(5, rel=0.05)


@each(FOUR | UNAIDED)
@pytest.mark.parametrize("value", [0, 7, -2.5])
def test_a_constant_image_is_unchanged(solve, value):
    outcome = solve(np.full((20, 24), value))
    assert_sound(outcome, (20, 24))
    np.testing.assert_allclose(outcome.image, value, atol=1e-3)


@each(FOUR | UNAIDED)
def test_a_ramp_does_not_ring(solve):
    ramp = np.add.outer(np.linspace(20, 60, 48), np.linspace(0, 60, 56))
    assert np.abs(solve(ramp).image - ramp).max() < 4


ROWS, COLUMNS = np.indices((64, 72))
NOT_ZERO = {
    "block": (ROWS > 30) | (COLUMNS > 36),
    "corners": np.hypot(ROWS - 32, COLUMNS - 36) < 35,
    "mostly zero": np.hypot(ROWS - 33, COLUMNS - 33) < 8.5,
}


@each(FOUR)
@pytest.mark.parametrize("inside", NOT_ZERO.values(), ids=NOT_ZERO)
def test_noise_is_measured_outside_exact_zeros(solve, case, inside):
    image, changes = grey() + 100, {}
    if inside.mean() < 0.1:
        image = np.round(200 + np.random.default_rng(0).normal(0, 9, inside.shape))
        changes = {"psf": np.ones((1, 1))} if "psf" in case else {}
    outcome = solve(image * inside, **changes)
    assert_sound(outcome, inside.shape)
    assert outcome.noise_sd is None or outcome.noise_sd == pytest.approx(9, rel=0.3)
    assert np.abs(outcome.image[~ndimage.binary_dilation(inside, iterations=3)]).max() < 3


@each(FOUR)
def test_missing_pixels_are_filled_in_and_do_not_spread(solve, case):
    holed = grey()
    holed[20:23, 30:33], holed[5, 5], holed[50, 9] = np.nan, np.inf, -np.inf
    outcome, far = solve(holed), ~ndimage.binary_dilation(~np.isfinite(holed), iterations=5)
    assert_sound(outcome, holed.shape)
    assert rms((outcome.image - plain(case, grey()).image)[far]) < 1.5
    assert 10 < outcome.image[21, 31] < 220
    assert "not used: 11." in outcome.said


@each(FOUR | UNAIDED)
def test_hot_pixels_and_a_saturated_patch_leave_the_rest_alone(solve, case):
    spoilt = grey()
    spoilt[3::9, 4::11], spoilt[38:46, 48:56] = 3000, 4095
    outcome, clean, far = solve(spoilt), plain(case, grey()), np.ones(spoilt.shape, bool)
    far[36:48, 46:58] = False
    assert rms((outcome.image - clean.image)[far]) < 5
    assert outcome.image[far].max() < 260
    assert clean.labels is None or np.mean((outcome.labels != clean.labels)[far]) < 0.005


@each(FOUR | UNAIDED)
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (13, 1), (17, 31), (1, 11, 13), (2, 3, 5)])
def test_odd_and_tiny_shapes(solve, shape):
    image = np.random.default_rng(0).poisson(9, shape)
    assert_sound(solve(image, axes="ZYX" if len(shape) == 3 else None), shape)


@each(FOUR)
def test_pixels_outside_the_mask_have_no_say(solve, case):
    mask = np.hypot(ROWS - 32, COLUMNS - 32) < 26
    first = by_function(Given(image=grey() * mask, mask=mask, **case))
    second = solve(np.where(mask, grey(), 9000), mask=mask)
    np.testing.assert_array_equal(first.image[mask], second.image[mask])
    assert (second.image[~mask] == 9000).all()


@each(GAUSSIAN)
@pytest.mark.parametrize(
    "psf",
    [
        np.ones((4, 4), int),
        np.array([[0, 0, 0], [0, 5, 3], [0, 2, 1]]),
        np.pad(40 * vb.gaussian_psf(1.0), 60),
    ],
    ids=["even", "lopsided", "mostly empty"],
)
def test_a_small_source_stays_in_place(solve, psf):
    truth = np.zeros((41, 41))
    truth[19:22, 16:19] = 100
    blurred = ndimage.convolve(truth, psf / psf.sum(), mode="constant")
    outcome = solve(blurred + np.random.default_rng(0).normal(0, 0.3, truth.shape), psf=psf)
    assert ndimage.center_of_mass(outcome.image[15:26, 12:23]) == pytest.approx((5, 5), abs=0.1)


@each(GAUSSIAN)
def test_a_psf_larger_than_the_stack(solve):
    psf = vb.gaussian_psf((2, 1, 1))
    deep = phantoms.simulate(phantoms.blobs((22, 36, 36), size=4), psf, 0.03)
    assert (len(psf), len(deep.image)) == (15, 8)
    assert rms(solve(deep.image, psf=psf).image - deep.truth) < 0.8 * rms(deep.image - deep.truth)


@each(GAUSSIAN)
def test_a_measured_psf_is_cleaned_centred_and_resampled(solve, case):
    fine = np.roll(np.pad(vb.gaussian_psf(2.4), 14), (4, -3), (0, 1))
    measured = np.random.default_rng(0).poisson(100 + 3e5 * fine).astype(np.uint16)
    outcome = solve(scene().image, psf=measured, spacing=0.2, psf_spacing=0.1)
    assert all(word in outcome.said for word in ("cleaned", "centred", "resampled"))
    assert rms(outcome.image - plain(case, scene().image, psf=PSF).image) < 0.06


def between_blanks():
    noise = np.random.default_rng(0).normal(0, 9, (2, *grey().shape))
    return np.round([40 + noise[0], grey(), 40 + noise[1]])


def assert_nothing_leaks(planes):
    assert np.abs(planes[[0, 2]] - 40).mean() < 2
    assert rms(planes[1] - 40 - 150 * scene().truth) < rms(grey() - 40 - 150 * scene().truth)


@each(FOUR)
def test_a_flat_psf_or_the_switch_takes_a_stack_plane_by_plane(solve, case):
    given = {"by_plane": True} if case["solver"] == "denoise" else {"psf": PSF}
    assert_nothing_leaks(solve(between_blanks(), axes="ZYX", **given).image)


@each(FOUR)
@pytest.mark.parametrize("axes", ["CZYX", "ZCYX", "TZYX"])
def test_nothing_is_blurred_across_channel_or_time(solve, axes):
    depth = axes.index("Z")
    outcome = solve(np.expand_dims(between_blanks(), depth), axes=axes)
    assert_nothing_leaks(outcome.image.squeeze(depth))


@each(FOUR)
@pytest.mark.parametrize("shape", [(2, 20, 24), (2, 3, 20, 24)])
@pytest.mark.parametrize("door", ["widget", "command"], indirect=True)
def test_unknown_axes_are_asked_for(solve, shape):
    with pytest.raises(vb.InputError, match="Give the axes"):
        solve(np.ones(shape))


@each(FOUR)
@pytest.mark.parametrize("colours", [3, 4], ids=["RGB", "RGBA"])
@pytest.mark.parametrize("door", ["widget", "command"], indirect=True)
def test_colours_stay_apart(solve, colours):
    planes = [*between_blanks(), np.full(grey().shape, 255)][:colours]
    outcome = solve(np.clip(np.stack(planes, -1), 0, 255).astype(np.uint8), rgb=True)
    assert_nothing_leaks(np.moveaxis(outcome.image, -1, 0))


@each({"segment": SEGMENT} | UNAIDED)
def test_classes_that_the_image_lacks_are_reported(solve):
    outcome = solve(grey(), n_classes=5)
    assert_sound(outcome, grey().shape)
    assert np.mean(outcome.labels != scene().labels) < 0.01
    assert all(f"Class {label} is empty" in outcome.said for label in (3, 4, 5))


@each({"denoise": FOUR["denoise"]})
def test_negative_values_are_read_noise_and_are_not_clipped(solve):
    rng, truth = np.random.default_rng(0), 0.3 + 12 * scene().truth
    image = rng.poisson(truth) + rng.normal(0, 1.5, truth.shape)
    assert np.mean(image < 0) > 0.1
    dark = ndimage.binary_erosion(scene().truth == 0, iterations=3)
    restored = solve(image).image
    assert restored[dark].mean() == pytest.approx(0.3, abs=0.15)
    assert rms(restored - truth) < 0.6 * rms(image - truth)


@each(FOUR)
@pytest.mark.parametrize(
    ("image", "given", "cause"),
    [
        (np.full((9, 9), np.nan), {}, "no finite"),
        (np.full((9, 9), 3e38), {}, "NaN"),
        (np.ones((9, 9)), {"mask": np.ones((9, 8))}, r"mask .*\(9, 8\)"),
        (np.ones((9, 9)), {"mask": np.zeros((9, 9))}, "mask is empty"),
    ],
    ids=["NaN", "huge values", "mask's shape", "empty mask"],
)
def test_bad_images_are_refused_by_name(solve, image, given, cause):
    with pytest.raises(vb.InputError, match=cause):
        solve(image, **given)


@each(FOUR)
@pytest.mark.parametrize(
    ("image", "cause"),
    [(np.ones(9), "1-D"), (np.ones((0, 9)), "empty"), (np.ones((9, 9), complex), "complex")],
)
@pytest.mark.parametrize("door", ["function", "command"], indirect=True)
def test_what_napari_cannot_show_is_refused_by_name(solve, image, cause):
    with pytest.raises(vb.InputError, match=cause):
        solve(image)


@each(GAUSSIAN)
@pytest.mark.parametrize(
    ("psf", "cause"),
    [
        (np.zeros((3, 3)), "all zero"),
        (np.full((3, 3), np.nan), "NaN"),
        (-np.ones((3, 3)), "positive sum"),
        (np.ones((3, 3, 3)), "3-D"),
    ],
)
def test_bad_psfs_are_refused_by_name(solve, psf, cause):
    with pytest.raises(vb.InputError, match=cause):
        solve(grey(), psf=psf)


@each({"segment": SEGMENT})
def test_a_stroke_above_the_class_count_is_refused(solve):
    with pytest.raises(vb.InputError, match="label 3"):
        solve(grey(), scribbles=np.full(grey().shape, 3, np.uint8))


WIDGETS = ["Restore and segment", "Deconvolve", "Denoise (Poisson)"]


@pytest.mark.parametrize("name", WIDGETS)
def test_a_lazy_pyramid_is_read_at_its_finest_and_outputs_lie_over_it(viewer, dock, run, name):
    levels = [da.from_array(grey()), da.from_array(grey()[::2, ::2])]
    shear = np.array([[1, 0.2, 3], [0, 1, -4], [0, 0, 1]])
    geometry = {"scale": (0.5, 0.5), "translate": (7, 9), "rotate": 20, "affine": shear}
    image = viewer.add_image(levels, name="<b>=scan", units=("um", "um"), **geometry)
    widget = dock(name)
    for box in widget.extras.values():
        box.value = True
    assert run(widget).startswith("Done")
    assert rms(widget.result.image - 40 - 150 * scene().truth) < rms(
        grey() - 40 - 150 * scene().truth
    )
    outputs = [layer for layer in viewer.layers[1:] if not layer.name.endswith("PSF")]
    assert len(outputs) >= 3
    for layer in outputs:
        np.testing.assert_allclose(layer.data_to_world((5, 60)), image.data_to_world((5, 60)))
        assert layer.units == image.units and layer.name.startswith("<b>=scan")


@pytest.fixture
def too_large(monkeypatch):
    """An empty array of 2000³ voxels, and a disk with 50 GB free."""
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=5e10))
    return zarr.create_array({}, shape=(2000,) * 3, chunks=(1, 500, 500), dtype="u1")


@pytest.mark.parametrize("name", WIDGETS)
def test_a_layer_too_large_for_the_disk_is_refused_unread(viewer, dock, run, name, too_large):
    viewer.add_image(too_large, contrast_limits=(0, 1))
    assert "GB of disk space" in run(dock(name))


def test_a_series_too_long_for_the_disk_is_refused_before_its_first_frame(too_large, tmp_path):
    with pytest.raises(vb.InputError, match="GB of disk space"):
        vb.run_recipe(vb.Recipe(vb.PoissonOptions(), axes="TYX"), too_large, store=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "command", ["segment --classes 2 --fwhm 3", "deconvolve --fwhm 3", "myopic", "denoise"]
)
def test_a_folder_with_strays_odd_names_and_a_truncated_file(command, tmp_path):
    (folder := tmp_path / "données 1").mkdir()
    for name in ("10.TIF", "2.tif", "=<b>é.tif", "cut.tif"):
        tifffile.imwrite(folder / name, grey()[:30, :30].astype(np.uint16))
    os.truncate(folder / "cut.tif", 900)
    for name in ("scan.log", "Thumbs.db"):
        (folder / name).write_text("not an image")
    done = CliRunner().invoke(app, [*command.split(), str(folder), "-o", str(tmp_path)])
    assert done.exit_code == 1 and "scan.log, Thumbs.db" in done.output
    table = pd.read_csv(tmp_path / "summary.csv")
    assert list(table["input"]) == ["2.tif", "10.TIF", "'=<b>é.tif", "cut.tif"]
    assert list(table["status"]) == ["done"] * 3 + ["failed"]
    assert "cut short" in table["message"][3]
