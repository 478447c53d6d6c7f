"""The shared building blocks and the PSFs, against closed forms."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.backend import empty_like, fast_exp, fast_log, mapped, most_threads, recycling
from napari_vbseg.estimate.noise import fit_spectrum
from napari_vbseg.estimate.preprocessing import filled, observe
from napari_vbseg.models.noise import NoiseSpectrum
from napari_vbseg.operators.pyramid import pyramid
from napari_vbseg.operators.separable import opened
from napari_vbseg.operators.smoothing import gaussian, local_mean

shapes = st.tuples(st.integers(1, 4), st.integers(2, 7), st.integers(2, 7))


@given(shapes)
def test_collecting_is_the_transpose_of_refining(shape):
    rng, shape = np.random.default_rng(0), tuple(3 * size - 2 for size in shape)
    for scale in pyramid(shape, np.array([0.5, 1, 1]), 4):
        fine, coarse = (
            rng.random((2, *shape), np.float32),
            rng.random((2, *scale.shape), np.float32),
        )
        assert np.vdot(scale.refine(coarse), fine) == pytest.approx(
            np.vdot(coarse, scale.collect(fine)), 1e-4
        )
        np.testing.assert_allclose(scale.refine(np.ones_like(coarse)), 1)
        shape = scale.shape
    assert shape == (1, 1, 1)


def test_fast_exp_and_log():
    for x in np.linspace(-60, 60, 301, dtype=np.float32):
        assert fast_exp(x) == pytest.approx(np.exp(float(x)), rel=1e-5)
        assert fast_log(np.exp(x)) == pytest.approx(x, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("width", [0, 0.5, 0.8])
def test_high_frequencies_tell_the_noises_power_at_low_ones(width):
    noise = phantoms.smooth_noise((200, 200), width, np.random.default_rng(0))[None]
    spectrum = fit_spectrum(noise.astype(np.float32), observe(noise, None), 1.0)
    assert spectrum.level == pytest.approx(1 / np.sum(vb.gaussian_psf(width) ** 2), rel=0.1)


def test_a_spectrum_has_the_power_that_it_was_made_of():
    rng, taps = np.random.default_rng(0), vb.gaussian_psf([0.8])
    table, steps = rng.uniform(1, 2, (5, 5)), np.linspace(0, np.pi, 5)
    np.testing.assert_allclose(NoiseSpectrum.of_power(table).power([0, steps, steps])[0], table)
    smoothed = NoiseSpectrum.of_smoothed({(0, 0, 0): 0.5, (0, 0, 0.8): 2.0})
    power = 0.5 + 2 * np.abs(np.fft.rfft(taps, 16)) ** 2
    np.testing.assert_allclose(smoothed.power([1, 2, np.linspace(0, np.pi, 9)])[0, 0], power, 1e-5)


def test_simple_psfs_have_their_widths_in_physical_units():
    spacing = (0.3, 0.1, 0.1)
    gaussian = vb.gaussian_psf((0.9, 0.3, 0.4), spacing=spacing)
    assert vb.psf_fwhm(gaussian, spacing) == pytest.approx(2.355 * np.array([0.9, 0.3, 0.4]), 0.01)
    assert vb.psf_fwhm(vb.box_psf(0.9, spacing=spacing), spacing) == pytest.approx([0.9] * 3)
    assert vb.disc_psf(1.2, spacing=0.1).max() == pytest.approx(1 / (np.pi * 6**2), 0.005)
    np.testing.assert_allclose(vb.box_psf((1, 4)), [[1 / 8, 1 / 4, 1 / 4, 1 / 4, 1 / 8]])


def test_the_plane_of_focus_is_the_airy_pattern_at_low_aperture():
    psf = vb.optical_psf(0.12, 0.5, 0.1, shape=(1, 161))[0]
    v = 2 * np.pi * 0.12 / 0.5 * 0.1 * np.arange(1, 81)
    np.testing.assert_allclose(psf[81:] / psf[80], (2 * special.j1(v) / v) ** 2, atol=2e-3)


def summed_plane_waves(na, wavelength, index, sample, depth, foci, xs):
    """|E|² at (focus, x), from a square grid of rays in two polarisations. No Bessel function."""
    u, v = np.meshgrid(*[(np.arange(240) + 0.5) / 120 * na - na] * 2)
    u, v = (own[np.hypot(*np.array([u, v])) < na] for own in (u, v))
    s, k = np.hypot(u, v), 2 * np.pi / wavelength
    outer, inner = np.sqrt(index**2 - s**2), np.sqrt(sample**2 - s**2 + 0j)
    te = 2 * outer / (outer + inner) * np.array([-v, u, 0 * s]) / s
    tm = 2 * index * outer / (sample**2 * outer + index**2 * inner)
    tm = tm * np.array([inner * u / s, inner * v / s, -s])
    fields = np.concatenate([tm * u - te * v, tm * v + te * u]) / s / np.sqrt(outer)
    along = np.exp(1j * k * (depth * inner - np.outer(foci, outer)))
    across = np.exp(1j * k * np.outer(u, xs))
    return sum(np.abs((along * field) @ across) ** 2 for field in fields)


@pytest.mark.parametrize(("sample", "depth"), [(1.515, 0), (1.33, 0), (1.33, 4), (1.6, 10)])
def test_at_high_aperture_the_psf_is_a_sum_of_plane_waves(sample, depth):
    psf = vb.optical_psf(
        1.4, 0.5, (0.2, 0.02, 0.02), sample_index=sample, depth=depth, shape=(11, 1, 41)
    )[:, 0]
    optics = 1.4, 0.5, 1.515, sample, depth
    foci = depth + np.arange(-1.5, 1.5, 0.05)
    for _ in range(2):
        best = foci[summed_plane_waves(*optics, foci, [0]).argmax()]
        foci = best + np.linspace(-0.05, 0.05, 11)
    expected = summed_plane_waves(*optics, best + 0.2 * np.arange(-5, 6), 0.02 * np.arange(-20, 21))
    np.testing.assert_allclose(psf / psf.max(), expected / expected.max(), atol=0.025)


def test_the_axis_follows_the_closed_form_at_low_aperture():
    psf = vb.optical_psf(0.2, 0.5, (1.0, 0.05, 0.05), refractive_index=1.33, shape=(121, 1, 1))
    expected = np.sinc(0.2**2 * np.arange(-60, 61) / (2 * 1.33 * 0.5)) ** 2
    np.testing.assert_allclose(psf.ravel() / psf.max(), expected, atol=0.01)


def test_a_closed_pinhole_sharpens_by_root_two_and_rejects_defocused_light():
    spacing, optics = (0.1, 0.03, 0.03), {"shape": (21, 81, 81)}
    wide = vb.optical_psf(1.2, 0.5, spacing, **optics)
    confocal = vb.optical_psf(1.2, 0.5, spacing, microscope="confocal", pinhole=0.1, **optics)
    assert vb.psf_fwhm(wide) / vb.psf_fwhm(confocal) == pytest.approx([1.44] * 3, rel=0.05)
    assert wide[0].sum() > 0.8 * wide[10].sum()
    assert confocal[0].sum() < 0.1 * confocal[10].sum()


@pytest.mark.parametrize(
    ("arguments", "cause"), [((1.6, 0.5, 0.1), "index"), ((1.4, 520, 0.1), "unit")]
)
def test_impossible_optics_are_refused(arguments, cause):
    with pytest.raises(vb.InputError, match=cause):
        vb.optical_psf(*arguments)


@pytest.mark.parametrize(
    ("sample", "cause"), [({"depth": 5000}, "unit"), ({"sample_index": 133}, "sample's index")]
)
def test_an_impossible_sample_is_refused(sample, cause):
    with pytest.raises(vb.InputError, match=cause):
        vb.optical_psf(1.4, 0.5, 0.1, **sample)


@pytest.mark.parametrize("ndim", [2, 3])
def test_the_beads_own_size_is_taken_out(ndim):
    rng, spacing = np.random.default_rng(0), np.array([0.1, 0.04, 0.04])[-ndim:]
    sigmas, shape = np.array([0.2, 0.09, 0.09])[-ndim:], (31, 61, 61)[-ndim:]
    dye = rng.uniform(-0.1, 0.1, (6000, 3))
    dye = dye[np.linalg.norm(dye, axis=1) < 0.1, -ndim:]
    profiles = [
        np.exp(-0.5 * (((np.arange(n) - n // 2) * step - own[:, None]) / sigma) ** 2)
        for n, step, own, sigma in zip(shape, spacing, dye.T, sigmas, strict=True)
    ]
    bead = np.tensordot(
        reduce(lambda a, b: a[:, :, None] * b[:, None], profiles[:-1]), profiles[-1], (0, 0)
    )
    image = rng.poisson(100 + 3000 * np.tile(bead / bead.max(), 3))
    true = 2.355 * sigmas
    assert vb.psf_fwhm(vb.psf_from_beads(image), spacing)[-1] > 1.1 * true[-1]
    psf = vb.psf_from_beads(image, diameter=0.2, spacing=spacing)
    assert vb.psf_fwhm(psf, spacing) == pytest.approx(true, rel=0.035)
    with pytest.raises(vb.InputError, match="unit of the voxel size"):
        vb.psf_from_beads(image, diameter=200, spacing=spacing)


def test_beads_are_aligned_and_averaged_without_the_clump():
    rng, sigmas, grid = (
        np.random.default_rng(0),
        np.array([2.0, 1.4, 1.4]),
        np.indices((30, 130, 130)),
    )
    centres = [
        np.add((15, y, x), rng.uniform(-2, 2, 3)) for y in (22, 65, 108) for x in (22, 65, 108)
    ]
    centres += [centres[0] + (0, 2.5, 0), centres[0] + (0, 0, 2.5)]
    light = sum(
        np.exp(-0.5 * np.sum(((grid.T - centre) / sigmas).T ** 2, axis=0)) for centre in centres
    )
    psf = vb.psf_from_beads(rng.poisson(100 + 2000 * light))
    assert vb.psf_fwhm(psf) == pytest.approx(vb.psf_fwhm(vb.gaussian_psf(sigmas)), rel=0.03)
    assert psf[tuple(np.array(psf.shape) // 2)] == pytest.approx(
        vb.gaussian_psf(sigmas).max(), rel=0.05
    )


def test_an_image_without_beads_is_refused():
    with pytest.raises(vb.InputError, match="No bead"):
        vb.psf_from_beads(np.random.default_rng(0).normal(size=(50, 50)))


@pytest.mark.parametrize(
    "psf",
    [
        *(vb.gaussian_psf(sigma, ndim=ndim) for sigma in (0.6, 1.06, 2.5) for ndim in (2, 3)),
        vb.gaussian_psf(2)[3:-3, 3:-3],
        vb.disc_psf(7),
        vb.box_psf(5),
        np.eye(7),
        vb.optical_psf(1.4, 0.5, (0.3, 0.1, 0.1), shape=(15, 31, 31)),
    ],
)
def test_a_computed_psf_is_left_as_it_is(psf):
    np.testing.assert_allclose(vb.prepare_psf(psf), psf / psf.sum(), atol=1e-6)


def test_saturated_beads_are_refused():
    beads = np.tile(np.pad(vb.gaussian_psf(1.5), 12), (3, 3))
    with pytest.raises(vb.InputError, match="saturated"):
        vb.psf_from_beads(np.minimum(np.random.default_rng(0).poisson(20 + 1e4 * beads), 255))


@given(st.integers(0, 99), st.tuples(*[st.integers(1, 12)] * 3), st.floats(0, 3))
def test_the_filters_are_scipy_s(seed, shape, sigma):
    rng = np.random.default_rng(seed)
    image, sigmas = rng.normal(size=shape).astype(np.float32), (sigma / 2, sigma, 1.0)
    expected = ndimage.gaussian_filter(image, sigmas)
    np.testing.assert_allclose(gaussian(image, sigmas), expected, atol=1e-5)
    expected = ndimage.uniform_filter(image, (1, 3, 5), mode="nearest")
    np.testing.assert_allclose(local_mean(image, (1, 3, 5), "edge"), expected, atol=1e-5)
    np.testing.assert_array_equal(opened(image, 5), ndimage.grey_opening(image, (1, 5, 5)))


@given(st.integers(0, 99), st.sampled_from([0.01, 0.1, 0.8]))
def test_a_gap_is_filled_from_a_nearest_pixel(seed, share):
    known = np.random.default_rng(seed).random((3, 20, 24)) > share
    places = np.indices(known.shape)
    sources = np.array([filled(own.astype(float), known) for own in places])
    distances = np.linalg.norm(sources - places, axis=0)
    np.testing.assert_allclose(distances, ndimage.distance_transform_edt(~known))


def test_tasks_side_by_side_keep_their_order_share_the_threads_and_stop_at_an_error(monkeypatch):
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 4)
    assert mapped(lambda n: (n, most_threads()), range(2)) == [(0, 2), (1, 2)]
    assert mapped(lambda n: n * most_threads(), range(50)) == list(range(50))
    with pytest.raises(ZeroDivisionError):
        mapped(lambda n: 1 / (n - 7), range(50))
    assert most_threads() == 4


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    monkeypatch.setattr("napari_vbseg.backend.threads.PIXELS_PER_THREAD", 500)
    monkeypatch.setattr("napari_vbseg.estimate.texture_prior.BATCHES_PER_PART", 1)
    image, results = phantoms.box_blur_scene(80).image, []
    for threads in (1, 3):
        monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", threads)
        results.append([vb.segment(image).image, vb.deconvolve(image, np.ones((7, 7))).image])
    np.testing.assert_allclose(*results, atol=1e-4)


def test_memory_is_reused_only_once_no_view_of_it_is_left():
    like, _recycler = np.zeros((1, 800, 800), np.float32), recycling()
    first = empty_like(like)
    address, view = first.ctypes.data, first[0, 3:].T[::2]
    del first
    second = empty_like(like)
    assert not np.shares_memory(second, view)
    del view
    assert empty_like(like).ctypes.data == address
