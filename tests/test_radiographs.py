"""Indications in radiographs, against defects that were planted in simulated welds."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.estimate.indications import Radiograph
from napari_vbseg.estimate.weld_profile import WeldProfile

Y, X = np.indices((144, 192))
PSF = vb.gaussian_psf((0.7, 0.7))
# Each defect's outline, and its depth in deviations of the grain.
DEFECTS = {
    "faint patch": (np.hypot((X - 120) / 26, (Y - 66) / 17) < 1, 1.5),
    "thin crack": ((abs(Y - 0.5 * X - 20 - 3 * np.sin(X / 15)) < 1.2) & (abs(X - 90) < 50), 4),
    "line along the whole weld": (abs(Y - 72) < 4, 3),
    "pore on the flank": (np.hypot(X - 50, Y - 104) < 7, 4),
}
PORES = (np.hypot(X - 3, Y - 60) < 12) | (np.hypot(X - 110, Y - 85) < 9)


def bead(angle=0.0):
    across = (Y - 72) * np.cos(angle) - (X - 96) * np.sin(angle)
    return 12 * ndimage.gaussian_filter(np.maximum(1 - (across / 45) ** 2, 0), 3) + X / 100


def grain(seed=0):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=X.shape), 0.7)
    return values / values.std()


def weld(truth=X < 0, depth=0, seed=0, angle=0.0):
    loss = depth * ndimage.gaussian_filter(truth * 1.0, 1)
    return (100 + 5 * (bead(angle) + grain(seed) - loss)).astype(np.float32)


def indications(image):
    return Radiograph.of(image, X >= 0).searched().logits > 0


def dice(found, truth):
    return 2 * np.sum(found & truth) / (found.sum() + truth.sum())


def is_radiograph(result):
    return any(note.code == "indications" for note in result.notes)


@pytest.fixture(scope="module")
def porous():
    return vb.segment(weld(PORES, 4), PSF)


@pytest.mark.parametrize("name", DEFECTS)
def test_a_defect_is_outlined_on_a_bead_that_is_far_higher_than_it_is_deep(name):
    truth, depth = DEFECTS[name]
    found = indications(weld(truth, depth))
    assert ndimage.label(found)[1] == 1
    assert found[truth].mean() > 0.8
    # Blur widens a crack, so what lies within a pixel of the truth is not counted against it.
    assert np.sum(found & ~ndimage.maximum_filter(truth, 3)) < 0.3 * truth.sum()


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(0, np.pi))
def test_a_sound_weld_at_any_angle_is_all_background(seed, angle):
    image = weld(seed=seed, angle=angle)
    profile = WeldProfile(image, X >= 0)
    background = profile.enlarged(profile.fitted(X >= 0))
    assert abs(np.sin(profile.angle - angle)) < 0.03
    assert np.std((background - 100) / 5 - bead(angle)) < 0.25
    assert not indications(image).any()


def test_a_long_strip_gets_no_oblique_spline_that_would_fill_the_memory():
    y, x = np.indices((64, 3000))
    profile = WeldProfile(np.sin((x + y) / 20), x >= 0)
    assert abs(np.sin(2 * profile.angle)) < 0.15


def test_ripples_are_no_indications_though_the_plate_beside_them_is_smooth():
    ripples = ndimage.gaussian_filter(grain(1), (5, 2))
    truth = np.hypot(X - 110, Y - 70) < 8
    image = weld(truth, 6) + 4 * (abs(Y - 72) < 25) * ripples / ripples.std()
    assert dice(indications(image), truth) > 0.8


@pytest.mark.parametrize("tile_shape", [None, (64, 64)])
def test_porosity_is_the_area_as_drawn_and_a_pore_at_the_edge_is_no_air(porous, tile_shape):
    porosity = vb.measure_porosity(porous, tile_shape=tile_shape)
    assert dice(porous.labels == 1, PORES) > 0.85
    assert np.all(porosity.part)
    assert len(porosity.pores.table) == 2
    assert porosity.total == pytest.approx(np.mean(porous.labels == 1))
    low, high = porosity.interval
    assert 0.6 * PORES.mean() < low < PORES.mean() < high < 1.8 * PORES.mean()


def test_the_edge_of_a_mask_is_no_surface(porous):
    porosity = vb.measure_porosity(porous, mask=(X < 112) & (Y > 10))
    assert len(porosity.pores.table) == 2 and not porosity.pores.table["open"].any()
    assert not porosity.has_surface and porosity.pores.table["distance_to_surface"].isna().all()
    assert vb.judge(porosity, vb.Limits(min_distance=1)).outcome == "undecided"


def test_a_crack_that_fades_on_its_way_is_one_crack_and_a_pore_beside_it_stays_apart():
    crack, pore = (abs(Y - 60) < 4) & (abs(X - 96) < 60), np.hypot(X - 70, Y - 88) < 7
    image = weld(crack * np.where(abs(X - 96) < 8, 0.25, 1) + pore, 6)
    table = vb.measure_porosity(vb.segment(image, PSF)).pores.table
    assert list(table["kind"]) == ["crack", "round pore"]
    assert table["length"][0] == pytest.approx(120, rel=0.05)


def test_a_sound_weld_has_no_porosity_although_the_plate_is_darker_than_the_bead():
    porosity = vb.measure_porosity(vb.segment(weld(), PSF))
    assert porosity.total == 0
    assert np.all(porosity.part)


def test_black_padding_is_neither_an_indication_nor_part():
    porosity = vb.measure_porosity(vb.segment(np.pad(weld(PORES, 4), 16), PSF), spacing=0.1)
    assert np.array_equal(porosity.part, np.pad(X >= 0, 16))
    assert porosity.total == pytest.approx(PORES.mean(), rel=0.15)
    assert porosity.interval[0] < PORES.mean() < porosity.interval[1] < 1.8 * PORES.mean()


def test_tiles_find_the_same_pores():
    result = vb.segment(weld(PORES, 4), PSF, tile_shape=(144, 96))
    assert is_radiograph(result)
    assert dice(np.asarray(result.labels) == 1, PORES) > 0.85


def test_a_stroke_takes_an_indication_away_and_leaves_the_other(porous):
    strokes = 2 * (np.hypot(X - 110, Y - 85) < 4)
    found = vb.revise(porous, scribbles=strokes).labels == 1
    assert found[PORES & (X > 50)].mean() < 0.2
    assert dice(found[:, :50], PORES[:, :50]) > 0.85


def test_a_cupped_ct_slice_with_no_air_in_view_is_no_radiograph():
    scene = phantoms.cylinder_scene(
        (6, 160, 160), 0.005, width=1.5, noise_sd=0.02, cupping=0.35, correlation=0.5
    )
    assert not is_radiograph(vb.segment(scene.image[3]))


@pytest.mark.parametrize("sign", [1, -1], ids=["bright cells", "dark pores"])
def test_even_materials_under_shading_keep_their_mixture(sign):
    discs = np.hypot(X % 48 - 24, Y % 48 - 24) < 7
    image = sign * ndimage.convolve(discs * 1.0, PSF) + X / 300 + 0.1 * grain()
    result = vb.segment(image, PSF)
    assert not is_radiograph(result)
    assert dice(result.labels == (2 if sign > 0 else 1), discs) > 0.9
