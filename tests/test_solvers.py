"""What all solvers promise: why they stopped, coded notes, and state that can be saved."""

import io
import pickle
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.backend import with_one_blas_thread
from napari_vbseg.core.steps import outcome
from napari_vbseg.inference.elbo import VariationalState
from napari_vbseg.methods.registry import solver_for
from napari_vbseg.methods.solver import Data

PSF = vb.gaussian_psf(1.2)
SCENE = phantoms.simulate(phantoms.blobs((52, 56), seed=1), PSF, 0.06)
IMAGE = np.round(30 + 40 * SCENE.image)
OPTIONS = [
    vb.SegmentOptions(2),
    vb.DeconvolveOptions(),
    vb.MyopicOptions(),
    vb.PoissonOptions(),
    vb.PoissonOptions(prior="icar"),
]


def rebuilt(state):
    """A copy made only from declared fields, whose arrays have been through a file."""
    if is_dataclass(state):
        return type(state)(**{own.name: rebuilt(getattr(state, own.name)) for own in fields(state)})
    if isinstance(state, tuple) and hasattr(state, "_fields"):
        return type(state)(*map(rebuilt, state))
    if isinstance(state, list | tuple):
        return type(state)(map(rebuilt, state))
    if isinstance(state, dict):
        return {rebuilt(key): rebuilt(value) for key, value in state.items()}
    if isinstance(state, np.ndarray):
        np.save(file := io.BytesIO(), state, allow_pickle=False)
        return np.load(io.BytesIO(file.getvalue()))
    assert isinstance(state, str | int | float | np.number | None), type(state)
    return state


@pytest.mark.parametrize("options", OPTIONS, ids=lambda own: type(own).__name__)
def test_a_calibration_is_plain_data_that_solves_a_tile(options):
    solver = solver_for(options)
    (whole,), calibration = outcome(solver.calibrate(Data([IMAGE], [vb.Channel(PSF)])))
    inputs = {0: calibration.readings[0].read(IMAGE, None)}
    (first,), (second,) = (
        solver.solve(own, inputs, None) for own in (calibration, rebuilt(calibration))
    )
    np.testing.assert_array_equal(first.image, second.image)
    assert np.abs(first.image - whole.image).mean() < 0.3


def test_a_checkpoint_is_plain_data_that_a_revision_starts_from():
    result, strokes = vb.segment(IMAGE, n_classes=2), np.zeros(IMAGE.shape, int)
    strokes[5:9, 5:20] = 2
    copy = replace(result, checkpoint=rebuilt(result.checkpoint))
    np.testing.assert_array_equal(vb.revise(copy, strokes).image, vb.revise(result, strokes).image)


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(
    "harm", [lambda logits: logits[::-1].copy(), lambda logits: logits * np.nan]
)
def test_a_run_whose_steps_are_all_rejected_has_stalled(monkeypatch, channels, harm):
    advanced = VariationalState.advanced

    def spoilt(state, *arguments):
        posteriors = advanced(state, *arguments)
        return [replace(own, logits=harm(own.logits)) for own in posteriors]

    data = Data([IMAGE] * channels, [vb.Channel(PSF)] * channels)
    for step in solver_for(vb.SegmentOptions(2)).steps(data):
        if step.stage == "Refining":
            monkeypatch.setattr(VariationalState, "advanced", spoilt)
    result = step.estimate()[0]
    assert (result.stop_reason, result.converged, len(result.free_energy)) == ("stalled", False, 1)


@pytest.mark.parametrize("solve", [vb.segment, vb.deconvolve])
def test_a_result_says_why_its_run_stopped(solve):
    assert solve(IMAGE, PSF).stop_reason == vb.StopReason.CONVERGED
    for tile_shape in (None, (24, 48)):
        assert (
            solve(IMAGE, PSF, max_iterations=2, tile_shape=tile_shape).stop_reason
            == "iteration limit"
        )


def test_an_estimate_on_the_way_is_interrupted():
    steps = vb.deconvolve_steps(IMAGE, PSF, vb.DeconvolveOptions())
    assert next(steps).estimate().stop_reason == "interrupted"


def test_notes_have_codes_and_are_still_text():
    image = IMAGE.copy()
    image[3, 4] = np.nan
    result = vb.segment(image, np.roll(np.pad(PSF, 3), 2, 0), n_classes=4)
    notes = pickle.loads(pickle.dumps(result.notes))
    assert {note.code for note in notes} == {"psf-centred", "ignored-pixels", "empty-class"}
    assert "Class 4 is empty." in notes


def test_a_small_image_never_meets_the_tiling_code(monkeypatch):
    monkeypatch.setattr("napari_vbseg.api.TiledRun", None)
    assert np.mean(vb.segment(IMAGE, PSF).labels != SCENE.labels) < 0.01


def test_blas_has_one_thread_within_a_step_and_its_own_number_between():
    def counts():
        return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}

    def steps():
        yield counts()
        yield (list(with_one_blas_thread(iter([0]))), counts())[1]
        raise ZeroDivisionError

    with threadpool_limits(2, "blas"):
        limited = with_one_blas_thread(steps())
        assert [next(limited), counts(), next(limited), counts()] == [{1}, {2}, {1}, {2}]
        with pytest.raises(ZeroDivisionError):
            next(limited)
        assert counts() == {2}
