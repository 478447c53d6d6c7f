"""Spots, against simulated ones whose places and fluxes are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.feature import blob_log

import napari_vbseg as vb
from napari_vbseg import phantoms

EVEN, PSF = np.full((200, 200), 20.0), vb.gaussian_psf(1.3)


def spotted(background, count, flux, sigmas, seed=0):
    rates, places, fluxes = phantoms.with_spots(background, count, flux, sigmas, seed)
    return np.random.default_rng(seed).poisson(rates), places, fluxes


def f1(found, truth):
    distances, nearest = KDTree(truth).query(found)
    return 2 * len(set(nearest[distances < 2.5])) / (len(found) + len(truth))


@pytest.mark.parametrize(
    ("background", "sigmas", "is_given"),
    [
        (EVEN, (1.2, 1.2), True),
        (EVEN, (2.0, 2.0), False),
        (np.full((20, 64, 64), 9.0), (1.7, 1.1, 1.1), False),
    ],
)
def test_positions_fluxes_and_their_errors_are_right(background, sigmas, is_given):
    image, places, fluxes = spotted(background, 40, 900, sigmas)
    spots = vb.find_spots(
        100 + 3 * image, vb.gaussian_psf(sigmas) if is_given else None, spacing=0.1
    )
    assert f1(spots.points, places) > 0.94
    assert spots.fwhm == pytest.approx(0.2355 * np.array(sigmas), rel=0.1)
    nearest, table = KDTree(places).query(spots.points)[1], spots.table
    for column, truth in (("x", 0.1 * places[:, -1]), ("flux", 3 * fluxes)):
        errors = (table[column] - truth[nearest]) / table[f"{column}_sd"]
        assert 0.5 < np.median(np.abs(errors)) / 0.6745 < 2


def test_faint_spots_are_found_better_than_by_blob_log_at_its_best():
    image, places, _ = spotted(EVEN, 60, 100, 1.3)
    theirs = (
        blob_log(1.0 * image, 1.3, 1.3, 1, threshold=own)[:, :2] for own in np.arange(2, 3.6, 0.1)
    )
    assert f1(vb.find_spots(image).points, places) > 0.05 + max(f1(own, places) for own in theirs)


NOISES = {
    "white": lambda rng, shape: rng.normal(size=shape),
    "correlated": lambda rng, shape: phantoms.smooth_noise(shape, 1.0, rng),
    "few photons": lambda rng, shape: rng.poisson(0.1, shape),
    "a ramp of photons": lambda rng, shape: rng.poisson(
        np.broadcast_to(np.linspace(2, 200, shape[-1]), shape)
    ),
    "hot pixels": lambda rng, shape: rng.normal(size=shape) + 200 * (rng.random(shape) < 1e-3),
    "constant": lambda rng, shape: np.full(shape, 7),
}


@pytest.mark.parametrize("kind", NOISES)
@given(st.integers(0, 999), st.sampled_from([(128, 128), (10, 40, 40), (2, 9)]))
def test_noise_has_no_spots(kind, seed, shape):
    spots = vb.find_spots(NOISES[kind](np.random.default_rng(seed), shape))
    assert spots.table.empty and spots.points.shape == (0, len(shape)) and "flux_sd" in spots.table


@pytest.mark.parametrize("photons", [40, 4000])
def test_edges_and_filaments_are_no_spots(photons):
    y, x = np.indices(EVEN.shape)
    bodies = (np.hypot(y % 50 - 25, x % 50 - 25) < 16) & (y < 100)
    lines = np.abs(y - 130 - 0.3 * x) < 1
    rates = photons * (0.2 + ndimage.gaussian_filter(1.0 * (bodies | lines), 1.3))
    assert len(vb.find_spots(np.random.default_rng(0).poisson(rates), PSF).table) <= 1


@pytest.mark.parametrize("tile_shape", [None, (70, 90)])
def test_each_cell_gets_its_count(tile_shape):
    y, x = np.indices(EVEN.shape)
    cells = vb.measure_objects(np.hypot(y % 100 - 50, x % 100 - 50) < 35, spacing=0.2, unit="µm")
    light = ndimage.gaussian_filter(5 + 30.0 * (cells.labels > 0), 1.3)
    places = np.array([(40, 40), (60, 55), (50, 70), (150, 50), (140, 160), (100, 100), (70, 135)])
    for place in places:
        light += 70 * np.exp(-((y - place[0]) ** 2 + (x - place[1]) ** 2) / (2 * 1.3**2))
    spots = vb.find_spots(
        np.random.default_rng(0).poisson(light), within=cells, tile_shape=tile_shape
    )
    assert spots.objects.table["spots"].tolist() == [3, 1, 1, 1] and "spots" not in cells.table
    assert spots.table["parent"].tolist() == [1, 1, 1, 2, 0, 4, 3] and spots.unit == "µm"
    np.testing.assert_allclose(
        spots.table[["y", "x"]], 0.2 * np.array(sorted(places.tolist())), atol=0.1
    )


def test_masked_and_missing_pixels_are_not_searched():
    image, places, _ = spotted(EVEN, 30, 900, 1.3)
    image = np.where(np.indices(image.shape)[0] < 50, np.nan, image)
    spots = vb.find_spots(image, mask=np.indices(image.shape)[1] < 150)
    assert f1(spots.points, places[(places[:, 0] > 49.5) & (places[:, 1] < 149.5)]) > 0.9
    assert vb.find_spots(np.full((20, 20), np.nan)).table.empty
    with pytest.raises(vb.InputError, match="objects have shape"):
        vb.find_spots(image, within=np.zeros((3, 3), int))


def grid(count, flux, sigma=1.3):
    rows = np.indices((128, 128)) % (128 / count) - 64 / count + 0.3
    return flux * np.exp(-np.sum(rows**2, axis=0) / (2 * sigma**2)) / (2 * np.pi * sigma**2)


def counted(rates):
    return np.random.default_rng(0).poisson(rates)


@pytest.mark.parametrize(
    ("image", "count"),
    [
        (counted(20 + grid(4, 50_000)), 16),
        (counted(20 + grid(4, 500) * (1 + 99 * np.all(np.indices((128, 128)) < 32, axis=0))), 16),
        (counted(20 + grid(16, 2000)), 256),
        (counted(grid(4, 2000)), 16),
        (20 + grid(4, 2000), 16),
        (counted(20 + grid(4, 20_000)).clip(0, 255), 16),
        (np.pad(counted(50 + grid(4, 900)), 20), 16),
    ],
    ids=["bright", "one far brighter", "crowded", "dark", "noise-free", "saturated", "padded"],
)
def test_clear_spots_are_each_counted_once(image, count):
    assert len(vb.find_spots(image).table) == count


def test_wide_spots_get_their_own_width_and_flux():
    spots = vb.find_spots(counted(20 + grid(3, 24_000, 4)))
    assert spots.table["flux"].tolist() == pytest.approx([24_000] * 9, rel=0.1)
