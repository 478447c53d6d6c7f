"""Images with a channel axis: stains, single dyes and coloured materials."""

from functools import cache

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage
from test_solvers import rebuilt
from test_uneven import PSF, codes, dice, nuclei

import napari_vbseg as vb
from napari_vbseg import phantoms

HAEMATOXYLIN, EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])


@cache
def stained(counterstain=0.0):
    """The nuclei under Beer and Lambert's law, in patchy eosin."""
    (_, numbers, truth), rng = nuclei(dimmest=0.4), np.random.default_rng(1)
    eosin = counterstain * (phantoms.smooth_noise(truth.shape, 5, rng) > 0)
    density = (truth[..., None] - 20) / 300 * HAEMATOXYLIN + eosin[..., None] * EOSIN
    light = ndimage.convolve(240 * np.exp(-density), PSF[..., None])
    return np.clip(light + rng.normal(0, 2, light.shape), 0, 255).astype(np.uint8), numbers


@cache
def segmented():
    return vb.segment(stained()[0], PSF, channel_axis=-1)


def stain_dice(result, numbers):
    return dice(3 - np.asarray(result.labels), numbers)


def test_a_stained_image_gives_its_nuclei_and_keeps_its_shape():
    (image, numbers), result = stained(), segmented()
    assert stain_dice(result, numbers) > 0.92 and "stained" in codes(result)
    assert result.image.shape == result.variance.shape == image.shape
    assert result.fractions.shape == (2, *numbers.shape) and result.class_colours.shape == (2, 3)
    assert np.abs(result.class_colours[1] - 240).max() < 8 and result.object_classes == (1,)
    assert len(vb.measure_objects(result).table) == 16


def test_a_counterstain_as_dark_as_the_nuclei_is_unmixed():
    image, numbers = stained(counterstain=1.0)
    assert stain_dice(vb.segment(image, channel_axis=-1), numbers) > 0.88


def test_axis_order_alpha_and_tiles_change_nothing():
    image, expected = stained()[0], 2 - segmented().labels
    first = np.moveaxis(np.dstack([image, np.full(expected.shape, 255)]), -1, 0)
    assert stain_dice(vb.segment(first, PSF, channel_axis=0), expected) > 0.99
    tiled = vb.segment(da.from_array(image), PSF, channel_axis=2, tile_shape=(64, 128))
    assert stain_dice(tiled, expected) > 0.98 and tiled.image.shape == image.shape


def test_one_dye_in_a_colour_file_is_segmented_as_its_grey_image_is():
    image, numbers, _ = nuclei()
    colours = np.stack([0 * image, np.random.default_rng(0).poisson(5, image.shape), image], -1)
    result = vb.segment(colours, PSF, channel_axis=-1)
    assert dice(result.labels, numbers) > 0.92 and "stained" not in codes(result)
    assert len(vb.measure_objects(result).table) == 16


def test_materials_of_one_brightness_are_told_apart_by_colour():
    labels = phantoms.mosaic((64, 64), 3, seed=1)
    image = ndimage.convolve(np.eye(3)[labels - 1], PSF[..., None])
    image += np.random.default_rng(0).normal(0, 0.1, image.shape)
    found = vb.segment(image, PSF, channel_axis=-1)
    assert np.mean(found.class_colours.argmax(axis=1)[found.labels - 1] == labels - 1) > 0.95


def test_strokes_recipes_and_levels_work_in_colour():
    (image, numbers), first = stained(), segmented()
    strokes = 2 * ndimage.binary_erosion(numbers == 16, iterations=2)
    revised = vb.revise(first, strokes, names=["nuclei"])
    assert np.all(revised.labels[strokes > 0] == 2) and revised.class_names[0] == "nuclei"
    assert np.mean(revised.labels[numbers == 8] == 1) > 0.8
    np.testing.assert_array_equal(vb.revise(revised).labels, first.labels)
    assert rebuilt(first.checkpoint).summed.objects == first.checkpoint.summed.objects
    np.testing.assert_array_equal(vb.run_recipe(vb.recipe_of(first), image).labels, first.labels)
    again = vb.segment(image, PSF, channel_axis=-1, levels=first.class_levels)
    np.testing.assert_array_equal(again.labels, first.labels)


@pytest.mark.parametrize(
    ("shape", "given", "cause"),
    [
        ((40, 40), {"channel_axis": 0}, "3 or 4 axes"),
        ((40, 40, 3), {"channel_axis": 3}, "channel_axis must be"),
        ((90, 40, 3), {"channel_axis": 0}, "90 channels"),
        ((40, 40, 3), {"channel_axis": -1, "levels": [0, 1]}, "each of the 3 channels"),
        ((40, 40, 3), {}, "channel_axis=-1"),
    ],
)
def test_a_wrong_channel_axis_is_named(shape, given, cause):
    with pytest.raises(vb.InputError, match=cause):
        vb.segment(np.zeros(shape), **given)


@pytest.mark.parametrize(
    ("background", "objects"),
    [
        ((20, 40, 160), (240, 240, 240)),
        ((235, 110, 170), (70, 40, 90)),
        ((190, 205, 235), (120, 80, 40)),
    ],
)
def test_the_objects_are_what_lies_on_the_background(background, objects):
    inside = ndimage.convolve(1.0 * (nuclei()[1] > 0), PSF)[..., None]
    noise = np.random.default_rng(0).normal(0, 4, (128, 128, 3))
    result = vb.segment(inside * objects + (1 - inside) * background + noise, PSF, channel_axis=-1)
    assert len(vb.measure_objects(result).table) == 16
