"""Porosity, cracks and inclusions in simulated scans with hardening, rings and streaks."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from ct_scans import CRACK, PORE, make_part, scan
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.estimate.partial_volume.outer_wall import with_outer_blur
from napari_vbseg.estimate.partial_volume.scan import scan_of

ARTEFACTS = {"hardening": 1.0, "rings": 0.01, "views": 60}


@cache
def scanned(kind="cylinder", n_pores=30, crack=0.0, seed=50):
    part = make_part(kind, (16, 80), n_pores, (1, 7), crack, fine=3, seed=seed)
    return part, scan(part, **ARTEFACTS, seed=seed).image


@cache
def segmented():
    return vb.segment(scanned()[1], n_classes=2)


def thresholded(image, cuts=(0.4,)):
    """The labels of a threshold, which are quick to get and no better than a segmentation's."""
    labels = 1 + np.digitize(ndimage.gaussian_filter(image, 0.6), cuts).astype(np.uint8)
    classes = np.arange(len(cuts) + 1) + 1
    drawn = labels == classes[:, None, None, None]
    return replace(
        segmented(),
        source=image,
        image=image,
        residual=np.ones_like(image),
        labels=labels,
        probabilities=drawn.astype(np.float32),
        class_names=tuple(map(str, classes)),
        class_means=np.array([np.median(image[own]) for own in drawn]),
        class_fractions=drawn.mean(axis=(1, 2, 3)),
    )


def false_pores(part, result):
    true = ndimage.binary_dilation(part.fractions[PORE:].sum(axis=0) > 0)
    return len(result.pores.table) - np.count_nonzero(np.unique(result.pores.labels[true]))


def test_hardening_rings_and_streaks_leave_the_porosity_right():
    part, result = scanned()[0], vb.measure_porosity(segmented())
    assert result.total == pytest.approx(part.porosity, rel=0.03)
    assert result.interval[0] < part.porosity < result.interval[1] < 1.1 * part.porosity
    assert false_pores(part, result) == 0


@pytest.mark.parametrize("kind", ["cylinder", "drilled oval", "bracket"])
def test_a_sound_part_has_no_pore_in_its_rings_or_its_holes(kind):
    result = vb.measure_porosity(thresholded(scanned(kind, 0)[1]))
    assert result.total == 0 and result.defects.empty


def test_a_second_material_is_neither_pore_nor_inclusion():
    part, image = scanned("two-material")
    result = vb.measure_porosity(thresholded(image, (0.4, 1.2)))
    assert result.total == pytest.approx(part.porosity, rel=0.06)
    assert false_pores(part, result) == 0 and result.inclusions.table.empty


def test_a_crack_thinner_than_a_voxel_is_one_crack_with_its_opening():
    part, image = scanned(n_pores=6, crack=0.6)
    pores = vb.measure_porosity(thresholded(image), spacing=10).pores
    (row,) = np.flatnonzero(pores.table["kind"] == "crack")
    found = ndimage.binary_dilation(pores.labels == row + 1)
    assert found[part.fractions[CRACK] > 0.25].mean() > 0.9
    assert pores.table["opening"].iloc[row] == pytest.approx(6, rel=0.25)
    assert pores.table["length"].iloc[row] == pytest.approx(10 * np.hypot(16.7, 10.7), rel=0.15)


def test_each_defect_has_its_kind():
    z, y, x = np.ogrid[:16, :80, :80]
    image = scanned(n_pores=0)[1].copy()
    bodies = {
        "round pore": ((z - 8) ** 2 + (y - 25) ** 2 + (x - 40) ** 2 < 16, -0.7),
        "irregular pore": ((z - 8) ** 2 + (y - 55) ** 2 + (x - 40) ** 2 / 6 < 9, -0.7),
        "inclusion": ((z - 8) ** 2 + (y - 40) ** 2 + (x - 55) ** 2 < 9, 1.5),
    }
    for body, grey in bodies.values():
        image += ndimage.gaussian_filter(grey * body, 0.9)
    defects = vb.measure_porosity(thresholded(image, (0.4, 1.5))).defects.set_index("kind")
    assert sorted(defects.index) == sorted(bodies)
    for kind, (body, _) in bodies.items():
        assert defects.loc[kind, "volume"] == pytest.approx(body.sum(), rel=0.2)


@pytest.mark.parametrize(("diameter", "tile_shape"), [(4, None), (4, (16, 40, 40)), (10, None)])
def test_an_inclusion_without_a_class_is_found_and_makes_no_pore(diameter, tile_shape):
    z, y, x = np.ogrid[:16, :80, :80]
    body = (z - 7.6) ** 2 + (y - 39.7) ** 2 + (x - 52.2) ** 2 < diameter**2 / 4
    image = scanned(n_pores=0)[1] + ndimage.gaussian_filter(np.float32(0.6) * body, 0.9)
    defects = vb.measure_porosity(thresholded(image), tile_shape=tile_shape).defects
    assert list(defects["kind"]) == ["inclusion"]
    assert defects["equivalent_diameter"][0] == pytest.approx(diameter, abs=0.6)


def test_a_large_inclusion_without_a_class_leaves_the_porosity_as_it_was():
    part, image = scanned()
    room = ndimage.distance_transform_edt(np.pad(part.fractions[1] == 1, 1))[1:-1, 1:-1, 1:-1]
    body = ndimage.distance_transform_edt(room < room.max()) < 4.5
    found = vb.measure_porosity(thresholded(image + ndimage.gaussian_filter(2.0 * body, 0.9)))
    assert found.total == pytest.approx(part.porosity, rel=0.04)
    assert len(found.inclusions.table) == 1


def noisy_cylinder(seed, **changes):
    """With the labels of a threshold that only the wider pores pass."""
    usual = {"noise_sd": 0.08, "width": 0.85, "partial_volume": True, "seed": seed}
    scene = phantoms.cylinder_scene((32, 56, 56), **usual | changes)
    return scene, replace(thresholded(scene.image), psf=vb.gaussian_psf(1, ndim=3))


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(0.8, 1.5))
def test_the_outer_wall_shows_the_blur_in_heavy_noise(seed, blur):
    scene = noisy_cylinder(seed, blur=blur, porosity=0.01, noise_sd=0.12)[0]
    known, means = np.ones_like(scene.part), np.array([0, 1], np.float32)
    labels = 1 + (ndimage.gaussian_filter(scene.image, 1) > 0.45)
    first = scan_of(
        scene.image, known, labels, means, vb.gaussian_psf(1, ndim=3), np.ones(3), False
    )
    assert with_outer_blur(first).sigmas == pytest.approx(blur, rel=0.1)


@pytest.mark.parametrize("cupped", ["part", "all"])
def test_heavy_noise_does_not_pass_for_hardening(cupped):
    noise = {"noise_sd": 0.1, "correlation": 1.0}
    scene, result = noisy_cylinder(1, porosity=0.04, radii=(3, 6), cupped=cupped, **noise)
    found = vb.measure_porosity(result)
    assert found.total == pytest.approx(scene.porosity, rel=0.05)
    assert found.interval[0] < scene.porosity < found.interval[1] < 1.25 * scene.porosity


def test_crowded_pores_without_labels_do_not_pass_for_noise():
    scene, result = noisy_cylinder(2, porosity=0.06, radii=(1.8, 3), blur=1.4, noise_sd=0.06)
    found = vb.measure_porosity(replace(result, labels=np.uint8(1) + scene.part))
    assert found.total == pytest.approx(scene.porosity, rel=0.2)


def test_pores_of_the_detection_limit_are_found_and_much_smaller_ones_are_not():
    image, sites = scanned(n_pores=0)[1], np.mgrid[4:12:7, 22:60:12, 22:60:12].reshape(3, -1)
    sound = thresholded(image)
    limit = vb.measure_porosity(sound).detection_limit
    found = []
    for diameter in (1.1 * limit, 0.6 * limit):
        void = np.zeros_like(image)
        void[tuple(sites)] = np.pi / 6 * diameter**3
        # A small ball's own variance adds to that of the blur.
        planted = image - 0.75 * ndimage.gaussian_filter(void, np.hypot(0.9, diameter / 20**0.5))
        pores = vb.measure_porosity(replace(sound, source=planted)).pores.labels
        found.append(np.mean(ndimage.maximum_filter(pores, 3)[tuple(sites)] > 0))
    assert found[0] >= 0.85 and found[1] <= 0.3


def packed_discs(polarity):
    """Discs of one size on a shaken hexagonal grid."""
    rng, (y, x) = np.random.default_rng(0), np.indices((120, 120))
    centres = np.mgrid[:130:11.3, :130:13].reshape(2, -1)
    centres[1] += 6.5 * (np.round(centres[0] / 11.3) % 2)
    centres += rng.uniform(-0.8, 0.8, centres.shape)
    discs = np.hypot(y[..., None] - centres[0], x[..., None] - centres[1]).min(axis=-1) < 5
    return discs, ndimage.gaussian_filter(polarity * discs, 0.8) + rng.normal(0, 0.05, y.shape)


def test_the_resin_of_a_composite_is_no_void_unless_the_user_says_so():
    fibres, image = packed_discs(1.0)
    result = vb.segment(image, n_classes=2)
    porosity = vb.measure_porosity(result)
    assert porosity.total < 0.001 and porosity.inclusions.table.empty
    assert "composite" in [note.code for note in porosity.notes]
    told = vb.measure_porosity(result, pore_classes=1, mask=np.ones_like(fibres))
    assert told.total == pytest.approx(1 - fibres.mean(), rel=0.05)
    painted = result.labels.copy()
    painted[50:60, 50:62] = 3
    assert vb.measure_porosity(result, labels=painted).total == pytest.approx(1 / 120, rel=0.1)


def test_evenly_spaced_holes_are_no_composite():
    holes, image = packed_discs(-1.0)
    porosity = vb.measure_porosity(vb.segment(image, n_classes=2), mask=np.ones_like(holes))
    assert porosity.total == pytest.approx(holes.mean(), rel=0.05)


@pytest.mark.parametrize("has_void", [False, True])
def test_the_gaps_between_fibres_are_no_faces_of_a_wall(has_void):
    image, options = packed_discs(1.0)[1] + 1, vb.InspectionOptions(thickness=True)
    image[50:62, 50:62] -= has_void * ndimage.gaussian_filter(image, 0.8)[50:62, 50:62]
    recipe = vb.Recipe(
        vb.SegmentOptions(2 + has_void), [vb.Channel(vb.gaussian_psf(0.8))], inspection=options
    )
    (part,) = vb.inspect_series(vb.run_recipe(recipe, image)).values()
    assert part.porosity.total == pytest.approx(has_void / 100, abs=0.003)
    assert part.thickness.classes == (2, 3) and np.isnan(part.thickness.least)
