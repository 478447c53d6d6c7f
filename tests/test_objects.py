"""Objects against closed forms, scikit-image and SciPy."""

import csv
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import regionprops_table

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.measure.tables import write_csv
from napari_vbseg.operators.distances import distance_to

SPACINGS = [(1, 1, 1), (1, 0.25, 0.25), (1.5, 0.4, 1), (1, 1), (1, 0.25)]
seeds = st.integers(0, 10**6)
spacings = st.lists(st.sampled_from([0.2, 0.5, 1.0, 3.0]), min_size=2, max_size=3)


def grid(sides, spacing):
    return np.ix_(*(np.arange(0, side, step) for side, step in zip(sides, spacing, strict=False)))


def ball(axes, centre, radius):
    return sum((x - c) ** 2 for x, c in zip(axes, centre, strict=False)) < radius**2


@pytest.fixture(scope="module")
def segmented():
    labels = np.ones((54, 54), int)
    labels[8:20, 8:24], labels[30:45, 28:42] = 2, 3
    scene = phantoms.simulate(labels, vb.gaussian_psf(0.9), 0.05)
    return vb.segment(scene.image, scene.psf, n_classes=3, spacing=(0.5, 0.5))


@pytest.mark.parametrize("spacing", SPACINGS)
def test_a_ball_agrees_with_its_closed_forms(spacing):
    radius, centre, ndim = 12, (14.1, 15.3, 16.2), len(spacing)
    objects = vb.measure_objects(ball(grid([32] * 3, spacing), centre, radius), spacing=spacing)
    (row,) = objects.table.to_dict("records")
    size, surface = [(np.pi, 2 * np.pi), (4 / 3 * np.pi, 4 * np.pi)][ndim - 2]
    assert row[objects.size_column] == pytest.approx(size * radius**ndim, rel=0.01)
    measured = row["surface_area" if ndim == 3 else "perimeter"]
    assert measured == pytest.approx(surface * radius ** (ndim - 1), rel=0.025)
    assert row["equivalent_diameter"] == pytest.approx(2 * radius, rel=0.005)
    assert row["largest_diameter"] == pytest.approx(2 * radius, abs=max(spacing))
    assert row["sphericity"] > 0.975
    centroid = [row[f"centroid_{axis}"] for axis in "zyx"[-ndim:]]
    assert centroid == pytest.approx(centre[:ndim], abs=0.06)
    assert not row["touches_border"]


@pytest.mark.parametrize("spacing", SPACINGS)
def test_a_box_agrees_with_its_closed_forms(spacing):
    sides = np.array([12, 18, 30])[: len(spacing)]
    box = np.pad(np.ones(np.round(sides / spacing).astype(int), int), 2)
    objects = vb.measure_objects(box, spacing=spacing)
    row, size = objects.table.iloc[0], sides.prod()
    round_surface = np.cbrt(36 * np.pi * size**2) if len(sides) == 3 else np.sqrt(4 * np.pi * size)
    assert row[objects.size_column] == pytest.approx(size)
    assert row["sphericity"] == pytest.approx(round_surface / np.sum(2 * size / sides))
    assert row["largest_diameter"] == pytest.approx(np.linalg.norm(sides), abs=max(spacing))


def test_a_tilted_box_keeps_its_surface():
    z, y, x = (axis - 25 for axis in grid([50] * 3, (1, 0.5, 0.5)))
    turned = (z + 1j * y) * np.exp(0.5j)
    again = (turned.imag + 1j * x) * np.exp(0.3j)
    cube = (abs(turned.real) < 13) & (abs(again.real) < 13) & (abs(again.imag) < 13)
    table = vb.measure_objects(cube, spacing=(1, 0.5, 0.5)).table
    assert table["surface_area"].max() == pytest.approx(6 * 26**2, rel=0.05)


@given(seeds, spacings)
def test_the_table_agrees_with_scikit_image(seed, spacing):
    rng, shape = np.random.default_rng(seed), (9, 10, 11)[: len(spacing)]
    classes, image = rng.random(shape) < 0.25, rng.normal(size=shape)
    objects = vb.measure_objects(classes, spacing=spacing, image=image)
    assert np.array_equal(objects.labels, ndimage.label(classes)[0])
    names = {
        "area": objects.size_column,
        "equivalent_diameter_area": "equivalent_diameter",
        "intensity_mean": "intensity_raw",
    }
    peer = regionprops_table(objects.labels, image, [*names, "centroid"], spacing=spacing)
    names |= {f"centroid-{i}": f"centroid_{a}" for i, a in enumerate("zyx"[-len(shape) :])}
    for theirs, ours in names.items():
        assert np.allclose(objects.table[ours], peer[theirs])
    faces = np.vstack([np.eye(len(shape)), -np.eye(len(shape))]) / 2
    for row in objects.table.itertuples():
        voxels = np.argwhere(objects.labels == row.label)
        points = (voxels[:, None] + faces).reshape(-1, len(shape)) * spacing
        widest = np.linalg.norm(points[:, None] - points, axis=2).max()
        assert row.largest_diameter == pytest.approx(widest)
        assert row.touches_border == np.any((voxels == 0) | (voxels == np.array(shape) - 1))


@given(seeds, st.permutations(range(3)), st.sets(st.integers(0, 2)), st.integers(1, 3))
def test_flips_transposes_and_shifts_move_the_objects_with_them(seed, order, flipped, shift):
    classes, spacing = np.pad(phantoms.mosaic((7, 9, 11), 3, 1, seed), 1), np.array([1.5, 0.4, 1])
    image = np.random.default_rng(seed).normal(size=classes.shape)

    def moved(array):
        return np.pad(np.flip(array, tuple(flipped)).transpose(order), (shift, 0))

    before = vb.measure_objects(classes, spacing=spacing, image=image)
    after = vb.measure_objects(moved(classes), spacing=spacing[order], image=moved(image))
    numbers = np.zeros(len(after.table) + 1, int)
    numbers[after.labels] = moved(before.labels)
    assert np.array_equal(numbers[after.labels], moved(before.labels))
    expected = before.table.iloc[numbers[1:] - 1].reset_index(drop=True)
    names = ["centroid_z", "centroid_y", "centroid_x"]
    centroids, ends = expected[names].to_numpy(), (np.array(classes.shape) - 1) * spacing
    centroids = np.where(np.isin(range(3), list(flipped)), ends - centroids, centroids)
    expected[names] = (centroids + shift * spacing)[:, order]
    pd.testing.assert_frame_equal(after.table, expected.assign(label=after.table["label"]))


@given(seeds, spacings, st.sampled_from([1e-6, 0.37, 1e3]), st.booleans())
def test_a_change_of_units_scales_only_the_sizes(seed, spacing, factor, split):
    classes = phantoms.blobs((12, 20, 24)[-len(spacing) :], 2, 2, seed)
    before, after = (
        vb.measure_objects(classes, spacing=np.multiply(spacing, own), unit="m", split=split)
        for own in (1, factor)
    )
    assert np.array_equal(after.labels, before.labels)
    powers = {name: {"m": 1, "m²": 2, "m³": 3}[unit] for name, unit in before.units.items()}
    restored = {name: after.table[name] / factor**power for name, power in powers.items()}
    pd.testing.assert_frame_equal(after.table.assign(**restored), before.table)


@given(seeds, spacings)
def test_distances_agree_with_scipy(seed, spacing):
    target = np.random.default_rng(seed).random((13, 8, 11)[: len(spacing)]) < 0.03
    target.flat[seed % target.size] = True
    exact = ndimage.distance_transform_edt(~target, spacing)
    assert np.allclose(distance_to(target, np.array(spacing)), exact, atol=1e-4)


def test_further_columns_come_from_scikit_image():
    classes = np.pad(np.ones((4, 8), int), 1)
    classes[1:3, 1:5] = 0
    assert vb.measure_objects(classes, properties=["extent"]).table["extent"].tolist() == [0.75]
    assert "extent" in vb.measure_objects(0 * classes, properties=["extent"]).table


def test_more_objects_than_sixteen_bits_hold_and_each_of_one_voxel():
    classes = np.zeros((2, 540, 540), np.uint8)
    classes[0, ::2, ::2] = 255
    objects = vb.measure_objects(classes, spacing=(2, 1, 1))
    assert objects.labels.dtype == np.int32
    assert objects.labels.max() == len(objects.table) == 270**2
    assert np.all(objects.table[["volume", "largest_diameter", "surface_area"]] == [2, 2, 10])


@pytest.mark.parametrize("split", [False, True])
def test_no_objects_give_an_empty_table_with_all_columns(segmented, split):
    empty = vb.measure_objects(segmented, labels=np.ones_like(segmented.labels), split=split)
    assert empty.table.empty
    assert not empty.labels.any()
    assert empty.table.dtypes.equals(vb.measure_objects(segmented).table.dtypes)


def test_classes_are_chosen_kept_apart_or_joined():
    classes = np.array([[1, 2, 2, 3, 1, 0, 3]])
    assert vb.measure_objects(classes).table["class"].tolist() == [2, 3, 3]
    assert vb.measure_objects(classes, 1).labels.tolist() == [[1, 0, 0, 0, 2, 0, 0]]
    joined = vb.measure_objects(classes, join_classes=True).table
    assert joined[["class", "area"]].to_numpy().tolist() == [[2, 3], [3, 1]]
    assert not {"confidence", "intensity_raw", "intensity_restored"} & set(joined)


def test_the_size_filter_is_physical_and_keeps_its_limits():
    classes = np.array([[1, 0, 1, 1, 0, 1, 1, 1, 0, 1, 1, 1, 1]])
    objects = vb.measure_objects(classes, spacing=0.1, min_size=0.02, max_size=0.03)
    assert objects.labels.tolist() == [[0, 0, 1, 1, 0, 2, 2, 2, 0, 0, 0, 0, 0]]


def test_unrelated_planes_hold_objects_of_their_own():
    classes = np.tile(np.pad(np.ones((2, 3), int), 1), (3, 1, 1))
    table = vb.measure_objects(classes, by_plane=True, spacing=(7, 1, 1)).table
    assert table[["area", "centroid_z"]].to_numpy().tolist() == [[6, 0], [6, 7], [6, 14]]
    assert not table["touches_border"].any()


def test_a_segmentation_lends_its_scale_greys_and_confidence(segmented):
    named = replace(segmented, class_names=("Resin", "Fibre", "Metal"))
    table = vb.measure_objects(named).table
    assert table["class_name"].tolist() == ["Fibre", "Metal"]
    assert table["area"].tolist() == pytest.approx([12 * 16 / 4, 15 * 14 / 4], rel=0.05)
    assert table["intensity_restored"].tolist() == pytest.approx([0.5, 1], abs=0.04)
    assert np.all(table["intensity_raw"] < table["intensity_restored"])
    own = segmented.labels == 2
    assert table["confidence"][0] == pytest.approx(segmented.probabilities[1][own].mean())


def test_edits_are_measured_with_confidence_one(segmented):
    edited, before = segmented.labels.copy(), segmented.labels.copy()
    edited[40:43, 2:6] = 5
    row = vb.measure_objects(segmented, labels=edited).table.iloc[-1]
    assert row[["class_name", "area", "confidence"]].tolist() == ["Class 5", 3, 1]
    assert np.array_equal(segmented.labels, before)


def test_the_edge_of_a_mask_is_a_border(segmented):
    masked = replace(segmented, labels=segmented.labels * (np.arange(48) < 30).astype(np.uint8))
    assert vb.measure_objects(masked).table["touches_border"].tolist() == [False, True]


@pytest.mark.parametrize("spacing", [(1, 1), (0.2, 0.2), (2, 0.5, 0.5)])
def test_touching_balls_are_split_and_an_ellipsoid_is_not(spacing):
    axes = grid((50, 62, 22), spacing)
    pair = ball(axes, (12, 14, 11), 9) | ball(axes, (12, 30, 11), 9)
    classes = pair | ball((axes[0], axes[1] / 2.5, *axes[2:]), (36, 12, 11), 9)
    assert len(vb.measure_objects(classes, spacing=spacing).table) == 2
    objects = vb.measure_objects(classes, spacing=spacing, split=True)
    first, second, _ = objects.table[objects.size_column]
    assert first == pytest.approx(second, rel=0.08)
    assert np.array_equal(objects.labels > 0, classes)


@pytest.mark.parametrize("sign", [1, -1e6])
def test_a_seam_splits_what_has_no_neck(sign):
    classes = np.pad(np.ones((20, 44), int), 8)
    image = classes * (1 - 0.5 * np.exp(-0.5 * ((np.arange(60) - 29.5) / 2) ** 2))
    assert len(vb.measure_objects(classes, split=True, image=sign * classes).table) == 1
    areas = vb.measure_objects(classes, split=True, image=sign * image).table["area"]
    assert areas.tolist() == pytest.approx([440, 440], rel=0.1)


@given(seeds, st.sampled_from([(1, 9), (12, 14), (2, 7, 9)]), st.integers(2, 4))
def test_splitting_loses_no_voxel_and_joins_no_classes(seed, shape, count):
    rng = np.random.default_rng(seed)
    classes = rng.integers(1, count + 1, shape)
    objects = vb.measure_objects(classes, range(2, 5), split=True, image=rng.normal(size=shape))
    painted = np.append(1, objects.table["class"])[objects.labels]
    assert np.array_equal(painted, classes)


def test_the_csv_says_its_unit_and_overwrites_nothing(segmented, tmp_path):
    objects, path = vb.measure_objects(segmented, unit="µm"), tmp_path / "objects.csv"
    objects.to_csv(path)
    pd.testing.assert_frame_equal(pd.read_csv(path), objects.table.assign(unit="µm"))
    assert objects.units["area"] == "µm²"
    with pytest.raises(vb.InputError, match="already exists"):
        objects.to_csv(path)


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", "+a", "-a", "@a", "\t=1", "a\r=1", -2.5, None]
    write_csv(pd.DataFrame({"=name": texts, "value": -1.5}), tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        names, values = zip(*csv.reader(file), strict=True)
    assert names == ("'=name", "'=1+1", "'+a", "'-a", "'@a", "'\t=1", "a\r=1", "-2.5", "")
    assert set(values[1:]) == {"-1.5"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"classes": 4}, "from 1 to 3"),
        ({"classes": []}, "one or more"),
        ({"labels": np.ones((3, 3), int)}, "shape"),
        ({"labels": np.ones((48, 48))}, "whole numbers"),
        ({"labels": -np.ones((48, 48), int)}, "0 or more"),
        ({"image": np.ones(4)}, "shape"),
        ({"spacing": (1, 0)}, "positive"),
        ({"min_size": 5, "max_size": 1}, "larger than"),
        ({"min_size": np.nan}, "finite"),
        ({"properties": ["beauty"]}, "beauty"),
    ],
)
def test_bad_input_is_refused_with_its_cause(segmented, arguments, cause):
    with pytest.raises(vb.InputError, match=cause):
        vb.measure_objects(segmented, **arguments)
