"""Surfaces and wall thickness, against shapes whose distances are known."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import napari_vbseg as vb
from napari_vbseg.measure.surfaces.api import thickness_work


def places(shape, spacing=1.0, fine=1):
    voxels = np.moveaxis(np.indices(np.multiply(shape, fine)), 0, -1)
    return ((voxels + 0.5) / fine - 0.5) * spacing


def segmented(distance, shape, spacing=None, cupping=0.0, fine=3):
    """Of a blurred, noisy part that is ``cupping`` darker deep inside than at its surface."""
    own = distance(places(shape, np.array(spacing or 1.0), fine))
    part = np.clip(0.5 - fine * own, 0, 1) * (1 + cupping * np.expm1(np.minimum(own, 0) / 8))
    part = part.reshape([n for size in shape for n in (size, fine)])
    image = ndimage.gaussian_filter(part.mean(axis=tuple(range(1, part.ndim, 2))), 0.8)
    image += np.random.default_rng(0).normal(0, 0.03, shape)
    psf = vb.gaussian_psf((0.8,) * len(shape))
    return vb.segment(image, psf, n_classes=2, spacing=spacing)


def ball(points):
    return np.linalg.norm(points - (19.3, 20.1, 19.6), axis=-1) - 14


def shell(points):
    return abs(ball(points)) - 1.5


def as_mesh(surface):
    return trimesh.Trimesh(surface.vertices, surface.faces, process=False)


@pytest.fixture(scope="module")
def cupped():
    return segmented(ball, (27, 40, 40), (1.5, 1, 1), cupping=0.3)


@pytest.fixture(scope="module")
def hollow():
    return segmented(shell, (40, 40, 40))


def test_a_cupped_ball_of_long_voxels_is_found_to_a_tenth_of_a_voxel(cupped):
    surface = vb.surface(cupped)
    assert np.sqrt(np.mean(ball(surface.vertices) ** 2)) < 0.1
    assert surface.volume == pytest.approx(4 / 3 * np.pi * 14**3, rel=0.02)
    assert surface.area == pytest.approx(4 * np.pi * 14**2, rel=0.02)
    assert np.median(vb.measure_thickness(cupped).map[cupped.labels == 2]) == pytest.approx(
        28, 0.02
    )


@pytest.mark.parametrize("name", ["part.stl", "part.PLY"])
def test_a_saved_mesh_is_xyz_faces_outwards_and_overwrites_nothing(tmp_path, name):
    surface = vb.surface(np.ones((10, 20, 30), int), spacing=(3, 1, 0.5))
    surface.save(tmp_path / name)
    mesh = trimesh.load(tmp_path / name)
    assert mesh.is_volume
    assert mesh.volume == pytest.approx(9000, rel=0.02)
    np.testing.assert_allclose(mesh.bounds, [(-0.25, -0.5, -1.5), (14.75, 19.5, 28.5)], atol=0.01)
    with pytest.raises(vb.InputError, match="already exists"):
        surface.save(tmp_path / name)
    surface.save(tmp_path / name, overwrite=True)
    with pytest.raises(vb.InputError, match=r"\.stl or \.ply"):
        surface.save(tmp_path / "part.txt")


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.floats(0.3, 2), st.integers(1, 9))
def test_any_mesh_is_closed_and_the_same_in_tiles(seed, grain, planes):
    noise = np.random.default_rng(seed).normal(size=(11, 18, 19))
    noise = ndimage.gaussian_filter(noise, grain)
    labels = noise > np.median(noise)
    whole, tiled = vb.surface(labels), vb.surface(labels, tile_shape=(planes + 2, 9, 10))
    assert all(as_mesh(own).is_volume for own in (whole, tiled))
    np.testing.assert_allclose(tiled.vertices, whole.vertices, atol=1e-3)


def test_a_curved_wall_of_three_voxels_whole_and_lazy(hollow):
    lazy = replace(hollow, labels=da.from_array(hollow.labels), source=da.from_array(hollow.source))
    for found in vb.measure_thickness(hollow), vb.measure_thickness(lazy, tile_shape=(20, 40, 40)):
        values = np.asarray(found.map)
        assert np.percentile(values[values > 0], (5, 95)) == pytest.approx([3, 3], abs=0.2)
        assert found.interval[0] < 3 < found.interval[1] < found.interval[0] + 0.8
        assert np.abs(ball(found.thinnest[["z", "y", "x"]].to_numpy())).max() < 0.3
    assert isinstance(found.map, da.Array)


@pytest.mark.parametrize("angle", [0, 0.1, 0.7])
def test_a_flat_or_tilted_wall_that_leaves_the_image(angle):
    def wall(points):
        return abs((points - 12.1) @ (np.cos(angle), np.sin(angle))) * 2 - 1.5

    found = vb.measure_thickness(segmented(wall, (48, 48), (0.5, 0.5)), unit="mm")
    low, median, high = np.percentile(found.map[found.map > 0], (10, 50, 90))
    assert median == pytest.approx(1.5, abs=0.1)
    assert (low, high) == pytest.approx((1.5, 1.5), abs=0.15)
    assert found.interval[0] < 1.5 < found.interval[1]


@pytest.mark.parametrize("tile_shape", [None, (32, 32)])
def test_corners_specks_and_the_border_are_not_the_thinnest_wall(tile_shape):
    labels = np.ones((90, 120), int)
    labels[20:60, 10:60] = labels[30:38, 60:110] = 2
    labels[:2] = labels[75:78, 80:83] = 2
    found = vb.measure_thickness(labels, tile_shape=tile_shape)
    values = np.asarray(found.map)
    assert found.least == pytest.approx(8, abs=0.2)
    assert (found.thinnest["y"][0], found.thinnest["x"][0] > 60) == (pytest.approx(33.5, 0.01), 1)
    assert values[[21, 40, 33, 80], [11, 30, 90, 5]] == pytest.approx([40, 40, 8, 0], abs=0.3)
    shares = found.histogram.set_index("high")["share"]
    assert (shares[7:10].sum(), shares[39:].sum()) == pytest.approx((0.15, 0.76), abs=0.02)
    assert values[0].max() <= 2


def test_a_wall_of_one_voxel_is_kept_and_called_unresolved():
    labels = np.zeros((2, 30, 40), bool)
    labels[0, 5:15], labels[1, 20] = True, True
    found = vb.measure_thickness(labels, by_plane=True)
    assert (found.least, found.thinnest["z"][0]) == (pytest.approx(1, abs=0.3), 1)
    assert (found.interval[0], [note.code for note in found.notes]) == (0, ["wall-unresolved"])


def test_edits_and_classes_choose_the_material(hollow):
    filled = np.where(ball(places(hollow.labels.shape)) < 0, 2, hollow.labels)
    assert vb.measure_thickness(hollow, labels=filled).map[19, 20, 20] == pytest.approx(31, 0.03)
    assert vb.surface(hollow, 1).volume + vb.surface(hollow).volume == pytest.approx(40**3, 0.01)


def test_without_a_wall_nothing_is_claimed():
    found = vb.measure_thickness(np.ones((20, 20), int))
    assert np.isnan(found.least)
    assert (found.interval, found.notes[0].code) == ((0, np.inf), "no-wall")
    assert {step.stage for step in thickness_work(np.eye(9, dtype=int))} >= {"Measuring walls"}
    with pytest.raises(vb.InputError, match="3-D"):
        vb.surface(np.ones((20, 20), int))
    with pytest.raises(vb.InputError, match="no material"):
        vb.measure_thickness(np.zeros((20, 20), int))
