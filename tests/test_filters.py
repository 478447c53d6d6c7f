"""The fast filters and statistics, against SciPy's and NumPy's."""

from functools import reduce
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import fft, ndimage

from napari_vbseg.backend import devices, pixelwise
from napari_vbseg.core import statistics
from napari_vbseg.core.arrays import which_largest
from napari_vbseg.estimate.potts import contacts, potts_field
from napari_vbseg.models.noise import NoiseCurve
from napari_vbseg.operators import pyramid, separable
from napari_vbseg.operators.convolution import Convolution
from napari_vbseg.operators.grid import Grid
from napari_vbseg.operators.smoothing import local_max, local_min
from napari_vbseg.operators.stencil import SQUARE, dilated, eroded, face_links

SHAPES = st.tuples(st.integers(1, 6), st.integers(1, 23), st.integers(1, 11))
SIDES = st.tuples(*[st.sampled_from([1, 3, 5, 13])] * 3)
STRIPS = st.sampled_from([1, 20, 60, 2048])
many = settings(max_examples=60)


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def wrapped(field, profiles):
    for axis, profile in enumerate(profiles):
        field = ndimage.correlate1d(field, profile, axis, mode="wrap")
    return field


@many
@given(SHAPES, SIDES, STRIPS, st.integers(1, 4))
def test_a_separable_filter_in_any_strips_and_shares(shape, sides, strip, threads):
    field, profiles = noise(*shape), [noise(side) + 0.1 for side in sides]
    shares = patch.object(devices, "thread_count", lambda _: threads)
    with patch.object(separable, "STRIP", strip), shares:
        found = separable.correlated(field, profiles)
    np.testing.assert_allclose(found, wrapped(field, profiles), 1e-5)


@given(SHAPES, STRIPS, st.sampled_from([0, 0.5, 1]))
def test_the_sums_over_neighbours_in_any_strips(shape, strip, depth):
    potts, fields = potts_field(np.array([depth, 1, 1]), 3), noise(3, *shape)
    fields /= fields.sum(axis=0)
    expected = 0
    for ring, links in zip(potts.rings, potts.links, strict=True):
        around = np.array([wrapped(own, ring) - own for own in fields])
        expected += np.tensordot(links, around / (ring.sum(axis=1).prod() - 1), 1)
    with patch.object(separable, "STRIP", strip):
        context, products = potts.around(fields)
    np.testing.assert_allclose(context, expected, atol=1e-4)
    np.testing.assert_allclose(products, (expected * fields).sum(axis=(1, 2, 3)), 1e-4)


@given(SHAPES, st.sampled_from([0, 10**9]))
def test_collecting_is_the_transpose_of_refining(shape, staged):
    level = pyramid.PyramidLevel(shape, (2, 4, 3), np.array([2, 4, 3]))
    fine, factor, knots = noise(2, *shape), 1 + noise(*shape), noise(2, *level.shape)
    with patch.object(pyramid, "STAGED", staged):
        sums = level.collect(fine, factor)
    assert np.vdot(sums, knots) == pytest.approx(np.vdot(fine * factor, level.refine(knots)), 1e-4)


@given(SHAPES, SIDES)
def test_a_filter_s_spectrum_and_power_are_those_of_its_response_to_a_point(shape, sides):
    psf = reduce(np.multiply.outer, [noise(side) + 0.1 for side in sides])
    blur, point = Convolution(Grid(shape, shape), psf / psf.sum()), np.zeros(shape, np.float32)
    point[0, 0, 0] = 1
    expected = fft.rfftn(blur.forward(point))
    np.testing.assert_allclose(blur.transfer, expected, atol=1e-5)
    np.testing.assert_allclose(blur.power, abs(expected) ** 2, atol=1e-5)


@many
@given(SHAPES, SIDES)
def test_local_extremes(shape, sides):
    for values in (noise(*shape), noise(*shape) > 0.9):
        np.testing.assert_array_equal(
            local_max(values, sides), ndimage.maximum_filter(values, sides)
        )
        np.testing.assert_array_equal(
            local_min(values, sides), ndimage.minimum_filter(values, sides)
        )


@given(SHAPES, st.integers(1, 3), st.booleans(), st.booleans())
def test_dilation_and_erosion(shape, steps, is_square, beyond):
    region, links = noise(*shape) > 0.97, SQUARE if is_square else face_links(np.ones(3))
    expected = ndimage.binary_dilation(region, links, steps)
    np.testing.assert_array_equal(dilated(region, links, steps), expected)
    expected = ndimage.binary_erosion(~region, links, steps, border_value=beyond)
    np.testing.assert_array_equal(eroded(~region, links, steps, beyond), expected)


@given(SHAPES, st.integers(1, 5))
def test_the_largest_field_and_the_contacts_of_labels(shape, classes):
    fields = np.round(3 * noise(classes, *shape))
    labels, inside = which_largest(fields), noise(*shape) > 0.2
    np.testing.assert_array_equal(labels, fields.argmax(axis=0))
    table = np.zeros((classes, classes))
    for z, y, x in np.argwhere(inside[..., 1:] & inside[..., :-1]):
        table[labels[z, y, x], labels[z, y, x + 1]] += 1
    found = contacts(labels, inside, np.array([0, 0, 1]), classes)
    np.testing.assert_array_equal(found, table + table.T)


@given(SHAPES, st.lists(st.floats(0, 1), min_size=1, max_size=4))
def test_quantiles(shape, shares):
    values = noise(*shape)
    np.testing.assert_allclose(
        statistics.quantiles(values, shares), np.quantile(values, shares), 1e-5
    )


def test_a_sample_reaches_every_column():
    columns = np.broadcast_to(np.arange(1000), (1, 1000, 1000))
    for where in (None, np.ones(columns.shape, bool)):
        taken = statistics.sample(columns, where)
        assert len(taken) <= statistics.MAX_SAMPLES
        assert len(np.unique(taken)) == 1000
    chequered = np.indices((801, 801)).sum(axis=0) % 2 == 1
    assert len(statistics.sample(chequered, chequered)) > statistics.MAX_SAMPLES / 2


@pytest.mark.parametrize("shape", [(1, 700, 500), (7, 300, 200), (400_000,)])
def test_work_in_slabs_is_that_on_the_whole(shape):
    one, other = noise(*shape), noise(*shape)[..., ::-1]
    for function in (np.subtract, np.greater):
        found = pixelwise(function, one, other)
        np.testing.assert_array_equal(found, function(one, other), strict=True)
    with np.errstate(divide="ignore"):
        assert np.isinf(pixelwise(np.reciprocal, 0 * one)).all()


def test_a_noise_curve_is_linear_between_its_points_and_rises_beyond():
    curve = NoiseCurve(np.array([0, 1, 3]), np.array([2, 1, 5]), gain=0.5)
    brightness = np.array([-1, 0.5, 2, 7], np.float32)
    np.testing.assert_allclose(1 / curve.precision(brightness), [2, 1.5, 3, 7], 1e-6)
