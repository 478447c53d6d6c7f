"""The contract of a linear operator, and inference through one that is no convolution."""

from dataclasses import dataclass
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from dense import convolution_matrix
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import napari_vbseg as vb
from napari_vbseg.estimate.potts import potts_field
from napari_vbseg.estimate.preprocessing import observe
from napari_vbseg.inference.admm import ADMM
from napari_vbseg.inference.elbo import VariationalState, maximize_elbo
from napari_vbseg.inference.mean_field import Fit, Posterior
from napari_vbseg.models.bias_field import BiasField
from napari_vbseg.models.distributions import Dirichlet, Gamma, HyperPosterior, Normal
from napari_vbseg.models.mixture import Mixture
from napari_vbseg.models.noise import NoiseModel, NoiseSpectrum
from napari_vbseg.models.observation import Normalization
from napari_vbseg.models.problem import Problem
from napari_vbseg.operators.convolution import Circulant, Convolution, Whitened, Whitening
from napari_vbseg.operators.differences import Differences
from napari_vbseg.operators.grid import Grid
from napari_vbseg.operators.mixing import Mixing
from napari_vbseg.operators.projection import Projector
from napari_vbseg.operators.varying_blur import blur_of

SHAPES = st.tuples(st.integers(1, 3), st.integers(2, 6), st.integers(2, 6))
SUPPORTS = st.tuples(*[st.sampled_from([1, 3])] * 3)
CORRELATED = NoiseSpectrum.of_smoothed({(0.0, 0.0, 0.0): 0.3, (0.0, 0.8, 0.6): 1.0})


@dataclass
class Matrix:
    """Any dense matrix as an operator, with its data on a grid of their own."""

    entries: np.ndarray
    domain: Grid
    codomain: Grid

    def forward(self, field):
        return (self.entries @ field.ravel()).reshape(self.codomain.shape).astype(np.float32)

    def adjoint(self, data):
        return (data.ravel() @ self.entries).reshape(self.domain.shape).astype(np.float32)

    def gram(self, weight):
        def shaped(values):
            return values.reshape(self.domain.shape).astype(np.float32)

        gram = np.abs(self.entries.T * weight.ravel() @ self.entries)
        return SimpleNamespace(
            diagonal=shaped(gram.diagonal()),
            majorant=shaped(gram.sum(axis=1)),
            coverage=self.adjoint(weight),
            support=shaped(gram.diagonal()) > 0,
            bound=lambda field: shaped(gram @ field.ravel()),
        )


def blur(shape, support, separable=False):
    psf = np.random.default_rng(0).random(support)
    if separable:
        psf = psf[:, :1, :1] * psf[:1, :, :1] * psf[:1, :1, :]
    return Convolution.of(psf / psf.sum(), shape)


def whitening(shape, support):
    grid = Grid.around(shape, support)
    return Whitening(grid, CORRELATED.whitening(grid.shape))


def varying_blur(shape, support):
    psfs = np.random.default_rng(0).random((3, *support))
    psf = vb.VaryingPsf([own / own.sum() for own in psfs], [(0, 0, 0), (2, 1, 4), (0, 5, 2)])
    return blur_of(psf, shape, None)


def rays(shape, support=None):
    """Sums along the rows, the columns and the two diagonals of each plane: four views."""
    z, y, x = np.indices(shape).reshape(3, -1)
    views, bins = (y, x, y + x, y - x + shape[2] - 1), shape[1] + shape[2]
    entries = np.zeros((shape[0], len(views), bins, z.size))
    for view, along in enumerate(views):
        entries[z, view, along, np.arange(z.size)] = 1 / shape[2]
    data = entries.shape[:3]
    return Matrix(entries.reshape(-1, z.size), Grid(shape, shape), Grid(data, data))


def mixing(shape, support):
    return Mixing(np.random.default_rng(0).random((2, 1 + support[0])), shape)


def projector(shape, support=None, beam=None):
    beam = beam or vb.ParallelBeam([0, 30, 45, 100, 250])
    points, directions = beam.rays(0.8 * np.arange(-4, 5), 1.0)
    middle = np.reshape(shape[1:], (2, 1, 1)) / 2
    return Projector(Grid(shape, shape), points + middle, directions)


FAN = vb.FanBeam([10, 40, 140, 300], source_to_axis=9, source_to_detector=20, detector_pitch=1)
# A new operator is added here.
OPERATORS = {
    "blur": blur,
    "separable blur": lambda *sizes: blur(*sizes, separable=True),
    "whitening": whitening,
    "whitened blur": lambda *sizes: Whitened(blur(*sizes).domain, blur(*sizes), whitening(*sizes)),
    "varying blur": varying_blur,
    "rays": rays,
    "mixing": mixing,
    "parallel beam": projector,
    "fan beam": lambda *sizes: projector(*sizes, FAN),
}


def matrix_of(apply, shape):
    points = np.eye(np.prod(shape), dtype=np.float32).reshape(-1, *shape)
    return np.array([apply(point).ravel() for point in points], float).T


@pytest.mark.parametrize("kind", OPERATORS)
@given(shape=SHAPES, support=SUPPORTS)
def test_the_contract(kind, shape, support):
    operator, rng = OPERATORS[kind](shape, support), np.random.default_rng(1)
    field, data = (
        rng.random(own.shape, np.float32) for own in (operator.domain, operator.codomain)
    )
    before, matrix = field.copy(), matrix_of(operator.forward, field.shape)
    assert operator.forward(field).dtype == operator.adjoint(data).dtype == np.float32
    np.testing.assert_allclose(operator.forward(field).ravel(), matrix @ field.ravel(), atol=2e-5)
    np.testing.assert_allclose(operator.adjoint(data).ravel(), data.ravel() @ matrix, atol=2e-5)
    np.testing.assert_allclose(
        operator.gram(data).diagonal.ravel(), data.ravel() @ matrix**2, atol=2e-5
    )

    gram, exact = operator.gram(np.full_like(data, 3)), 3 * matrix.T @ matrix
    np.testing.assert_allclose(gram.bound(np.ones_like(field)).ravel(), abs(exact).sum(1), 2e-3)
    if not isinstance(operator, Circulant):
        np.testing.assert_allclose(gram.bound(field).ravel(), abs(exact) @ field.ravel(), 2e-3)
    mixture = rng.standard_normal((field.size, 20))
    mixture[:, 0] = 1
    assert np.all(
        np.sum(mixture * (exact @ mixture), 0) <= 1.001 * gram.majorant.ravel() @ mixture**2
    )
    np.testing.assert_array_equal(field, before)


@given(SHAPES, SUPPORTS, st.booleans())
def test_the_blur_is_a_convolution_that_does_not_wrap(shape, support, separable):
    operator, image = blur(shape, support, separable), np.random.default_rng(0).random(shape)
    grid, plain = operator.domain, signal.convolve(image, operator.psf, "same")
    np.testing.assert_allclose(operator.forward(grid.pad(image))[grid.interior], plain, atol=1e-5)


def test_a_faint_wide_halo_does_not_wrap_either():
    psf = 0.99 * np.pad(vb.gaussian_psf(1), 17) + 0.01 * vb.gaussian_psf(6)
    blur = Convolution.of(psf[None], (1, 30, 30))
    field = np.random.default_rng(0).random(blur.domain.shape, np.float32)
    expected = signal.convolve(field, psf[None], "same")[blur.domain.interior]
    np.testing.assert_allclose(blur.forward(field)[blur.domain.interior], expected, atol=1e-5)


def test_whitening_makes_its_noise_white():
    operator = whitening((1, 9, 8), (1, 5, 5))
    smoothing = np.outer(vb.gaussian_psf([0.8]), vb.gaussian_psf([0.6]))[None]
    smoothing = convolution_matrix(smoothing, operator.domain.shape)
    covariance = 0.3 * np.eye(len(smoothing)) + smoothing @ smoothing.T
    matrix = matrix_of(operator.forward, operator.domain.shape)
    np.testing.assert_allclose(matrix @ covariance @ matrix.T, 1.3 * np.eye(len(matrix)), atol=1e-4)


def few_views():
    truth = np.zeros((1, 10, 10), np.float32)
    truth[0, 2:6, 3:8] = truth[0, 7:9, 1:3] = 1
    operator = rays(truth.shape)
    data = operator.forward(truth) + np.random.default_rng(0).normal(0, 0.01, (1, 4, 20))
    return truth, operator, data.astype(np.float32)


@pytest.mark.parametrize("psf", [vb.gaussian_psf(2), vb.disc_psf(7), vb.box_psf((1, 9))])
def test_a_blur_s_approximate_bound_does_not_understate_a_border_s_curvature(psf):
    blur = Convolution.of(psf[None], (1, 12, 16))
    border = np.zeros(blur.domain.shape, np.float32)
    border[:, :, 9:11] = 1
    exact = np.sum(blur.forward(border) ** 2)
    assert exact <= np.vdot(border, blur.gram(np.ones_like(border)).bound(border)) <= 1.2 * exact


def test_admm_solves_least_squares_through_any_operator():
    truth, operator, data = few_views()
    weight = np.random.default_rng(0).uniform(0.5, 1.5, data.shape).astype(np.float32)
    solver = ADMM(operator, Differences(np.array([0.0, 1, 1])), np.zeros_like(truth))
    for _ in range(300):
        solver.step(data, weight, np.full_like(truth, 0.01), 0.01)
    roughness = convolution_matrix(np.array([[[0, -1, 0], [-1, 4, -1], [0, -1, 0]]]), truth.shape)
    weighted = operator.entries.T * weight.ravel()
    exact = np.linalg.solve(weighted @ operator.entries + 0.01 * roughness, weighted @ data.ravel())
    np.testing.assert_allclose(solver.image.ravel(), exact, atol=2e-3)


def test_the_mean_field_labels_an_image_through_any_operator():
    truth, operator, data = few_views()
    observation = observe(data, None, normalization=Normalization(0, 1, 0.01, 0, ()))
    problem, levels = Problem(observation, operator), np.array([0.0, 1.0])
    classes = HyperPosterior(
        Gamma.about(0.03**2, 1e6),
        Normal(levels, np.full(2, 1e-6)),
        Gamma.about(1e-5, np.full(2, 1e6)),
        Dirichlet(np.ones(2)),
    )
    potts = potts_field(np.array([0.0, 1, 1]), 2, strength=2)
    zeros, bias = (
        np.zeros((2, *truth.shape), np.float32),
        BiasField.flat([], 2, np.ones((1, 1, 1)), 0),
    )
    fit = Fit(
        Mixture(problem, classes, potts, None, 1.0, np.zeros(2)),
        Posterior(zeros, zeros, bias, classes),
    )
    *_, state = islice(maximize_elbo(VariationalState([fit])), 400)
    np.testing.assert_array_equal(state.fits[0].labels, truth)


NOISES = st.tuples(st.sampled_from([None, CORRELATED]), st.sampled_from([None, 2, 3]))


@given(NOISES, NOISES)
def test_a_problem_keeps_only_what_still_holds_under_other_noise(first, second):
    image, psf = np.random.default_rng(0).random((12, 14)), vb.gaussian_psf(1)[None]
    plain = Problem.of(observe(image, psf), psf)

    def noise(spectrum, precision):
        return NoiseModel(spectrum), precision and np.full((1, 12, 14), precision, np.float32)

    def fields(own):
        seen = own.operator.forward(own.weight)
        return own.data, own.weight, own.gram.diagonal, seen, own.log_jacobian, own.most_evidence

    used, fresh = (
        Problem(plain.observation, plain.instrument, *noise(*x)) for x in (first, second)
    )
    fields(used)
    np.testing.assert_equal(fields(used.with_noise(*noise(*second))), fields(fresh))
