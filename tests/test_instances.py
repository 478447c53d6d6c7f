"""Another tool's objects keep their numbers, and classes stay classes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import regionprops_table
from skimage.segmentation import expand_labels

import napari_vbseg as vb
from napari_vbseg import phantoms


def cells(numbers, radius=4):
    """Discs on a grid 10 pixels apart; from a radius of 5 they touch, and from 8 they fill it."""
    side = int(np.ceil(np.sqrt(len(numbers))))
    seeds = np.zeros((10 * side, 10 * side), np.asarray(numbers).dtype)
    seeds[5::10, 5::10].flat[: len(numbers)] = numbers
    return expand_labels(seeds, radius)


@given(
    numbers=st.lists(st.integers(1, 2**40), min_size=1, max_size=40, unique=True).filter(
        lambda own: own not in ([1], [255])
    ),
    radius=st.sampled_from([3, 5]),
    tile_shape=st.sampled_from([None, (8, 16)]),
)
def test_every_object_keeps_its_number(numbers, radius, tile_shape):
    labels = cells(numbers, radius)
    objects = vb.measure_objects(labels, tile_shape=tile_shape)
    np.testing.assert_array_equal(objects.labels, labels)
    assert objects.table["label"].tolist() == sorted(numbers)
    assert objects.table["area"].tolist() == [np.sum(labels == own) for own in sorted(numbers)]
    assert "is kept" in objects.notes[0]


@pytest.mark.parametrize("count", [2, 9, 36])
def test_an_object_in_two_pieces_is_one_row(count):
    labels = cells(np.arange(count, 0, -1, dtype="u2"))
    labels[4, :10] = 0
    names = ["label", "centroid", "extent"]
    table = vb.measure_objects(labels, properties=["extent"], split=True).table
    theirs = regionprops_table(labels, properties=names)
    for own, name in (("label", "label"), ("centroid_y", "centroid-0"), ("extent", "extent")):
        np.testing.assert_allclose(table[own], theirs[name])
    assert vb.measure_objects(labels, min_size=45).table["label"].tolist() == [*range(1, count)]


def test_a_sheet_of_cells_has_no_background():
    assert len(vb.measure_objects(cells(np.arange(1, 10), 8)).table) == 9


def test_separate_planes_have_a_row_each():
    table = vb.measure_objects([cells([1, 2, 5]), cells([5, 9, 0])], by_plane=True).table
    assert table["label"].tolist() == [1, 2, 5, 5, 9]


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("margin", [0, 6])
def test_a_segmentations_labels_stay_classes(count, margin):
    classes = np.pad(1 + (cells(np.arange(1, count + 1), 3) > 0), margin)
    objects = vb.measure_objects(classes)
    assert objects.table["class"].tolist() == [2] * count and not objects.notes


def test_classes_on_a_background_of_zero_are_all_measured():
    assert vb.measure_objects(cells([1, 2] * 4)).table["class"].tolist() == [1, 2] * 4


def test_the_judgement_can_be_overruled():
    assert len(vb.measure_objects(cells([1, 2] * 4), instances=True).table) == 2
    assert len(vb.measure_objects(cells([1, 2, 3]), instances=False).table) == 2


def test_solidity_is_that_of_scikit_image_and_is_defined_for_flat_objects():
    labels = np.zeros((12, 24, 24), int)
    labels[2:9, :12, :12] = phantoms.blobs((7, 12, 12), size=2) > 1
    labels[10, 2:8, 2:8], labels[10, 20, 2:9], labels[0, 20, 20] = 2, 3, 4
    labels[10, 12:17, 12:17] = np.pad([[0]], 2, constant_values=5)
    table = vb.measure_objects(labels, instances=True, properties=["solidity"]).table
    (theirs,) = regionprops_table(1 * (labels == 1), properties=["solidity"])["solidity"]
    assert table["solidity"].tolist() == pytest.approx([theirs, 1, 1, 1, 24 / 25])


def test_the_widget_keeps_the_numbers_of_tracked_cells(viewer, dock, run):
    movie = np.array([cells([1, 0, 0, 0]), cells([1, 7, 3, 0]), cells([0, 7, 3, 12])])
    viewer.add_labels(movie, name="tracks", axis_labels=tuple("tyx"))
    measure = dock("Measure")
    assert "7 objects" in run(measure)
    np.testing.assert_array_equal(viewer.layers["tracks objects"].data, movie)
    assert measure.result.objects.table["label"].tolist() == [1, 1, 3, 7, 3, 7, 12]


def test_nested_materials_are_classes_though_each_is_in_one_piece():
    radius = np.hypot(*np.ogrid[-20:20, -20:20])
    classes = 1 + (radius < 18) + (radius < 12) + (radius < 5)
    assert vb.measure_objects(classes).table["class"].tolist() == [2, 3, 4]


def test_layers_are_classes_and_the_result_says_so():
    objects = vb.measure_objects(np.repeat([1, 2, 3, 4], 64).reshape(16, 16))
    assert objects.table["class"].tolist() == [2, 3, 4]
    assert [note.code for note in objects.notes] == ["labels-are-layers"]


def test_a_few_objects_that_touch_are_all_kept():
    y, x = np.indices((64, 64))
    budding = np.where(np.hypot(y - 30, x - 45) < 8, 2, np.hypot(y - 30, x - 30) < 20)
    for labels in (budding, cells([1, 2, 3, 4], 8)):
        np.testing.assert_array_equal(vb.measure_objects(labels).labels, labels)


def test_planes_that_were_numbered_one_by_one_lose_no_voxel():
    labels = np.array([cells([1, 2, 3, 4]), cells([2, 3, 4, 1])] * 3)
    np.testing.assert_array_equal(vb.measure_objects(labels).labels > 0, labels > 0)
