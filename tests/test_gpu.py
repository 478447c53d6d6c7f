"""The GPU's path, without a GPU."""

import os
import pickle
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
import simulated_gpu
from scipy import signal
from simulated_gpu import DeviceArray, Library

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.backend import cuda, devices
from napari_vbseg.methods.registry import solver_for
from napari_vbseg.methods.solver import Data
from napari_vbseg.workflow.recipe_file import recipe_to_json

PSF, DEEP_PSF = vb.gaussian_psf(1.3, ndim=2), vb.gaussian_psf(1.0, ndim=3)
# Not a product of profiles, so it is applied by FFTs.
RING = PSF + np.pad(np.eye(3) / 20, len(PSF) // 2 - 1)
VARYING = vb.VaryingPsf([PSF, RING], [(0, 0), (60, 0)])
FLAT = phantoms.simulate(phantoms.blobs((70, 74), 3, 5), PSF, 0.04).image
DEEP = phantoms.simulate(phantoms.blobs((20, 30, 32), 2, 3), DEEP_PSF, 0.05).image
COUNTS = phantoms.photon_scene(64)[0]
STROKES = np.zeros(FLAT.shape, np.uint8)
STROKES[5, 5:20] = 2


def spots():
    rng, points = np.random.default_rng(0), np.zeros((72, 72))
    points[*rng.integers(0, 72, (2, 25))] = 1
    return rng.poisson(20 + 3000 * signal.convolve(points, PSF, "same").clip(0))


RUNS = {
    "segment": lambda **on: vb.segment(FLAT, **on),
    "strokes": lambda **on: vb.segment(FLAT, n_classes=3, scribbles=STROKES, **on),
    "tiles": lambda **on: vb.segment(DEEP, DEEP_PSF, n_classes=2, tile_shape=(14, 14, 26), **on),
    "no shading": lambda **on: vb.segment(FLAT, n_classes=3, model="msg", shading=False, **on),
    "channels": lambda **on: vb.segment_channels(
        [FLAT, -FLAT], [RING, PSF], n_classes=3, model="mgmp", **on
    )[0],
    "deconvolve": lambda **on: vb.deconvolve(FLAT, RING, **on),
    "volume": lambda **on: vb.deconvolve(DEEP, DEEP_PSF, tile_shape=(14, 14, 26), **on),
    "spots": lambda **on: vb.deconvolve(spots(), PSF, **on),
    "slopes": lambda **on: vb.deconvolve(np.arange(FLAT.shape[1]) * 1.0 + FLAT / 100, PSF, **on),
    "varying blur": lambda **on: vb.deconvolve(FLAT, VARYING, **on),
    "varying labels": lambda **on: vb.segment(
        FLAT, VARYING, n_classes=3, tile_shape=(40, 70), **on
    ),
    "denoise": lambda **on: vb.denoise_poisson(COUNTS, **on),
}


def connect(patch, library):
    gpu = cuda.Gpu(library)
    patch.setattr(devices, "_gpu", lambda: gpu)
    patch.setattr(cuda, "BLOCKS", 1)
    patch.setattr(cuda, "compiled", library.compiled)
    patch.setattr(cuda, "cuda", SimpleNamespace(as_cuda_array=lambda own, sync: own.values))
    return library


@cache
def on_gpu(name):
    with pytest.MonkeyPatch.context() as patch:
        library = connect(patch, Library())
        return RUNS[name](device="cuda"), library


def test_the_stand_in_refuses_what_cupy_refuses():
    array = DeviceArray(np.ones(3))
    for misuse in (np.asarray, np.ones(3).__add__, lambda own: np.ones(5)[own]):
        with pytest.raises(TypeError):
            misuse(array)


@pytest.mark.parametrize("name", RUNS)
def test_the_gpu_s_path_gives_the_cpu_s_result(name):
    (result, library), expected = on_gpu(name), RUNS[name]()
    assert library.launches
    assert type(result.image) is type(result.variance) is np.ndarray
    np.testing.assert_allclose(result.image, expected.image, atol=2e-3 * np.ptp(expected.image))
    np.testing.assert_allclose(result.variance.mean(), expected.variance.mean(), 1e-2)
    if isinstance(result, vb.Segmentation):
        assert np.mean(result.labels == expected.labels) >= 0.999


def test_a_result_from_a_gpu_is_saved_and_revised_without_one(tmp_path):
    vb.save_result(tmp_path / "result.ome.zarr", on_gpu("segment")[0])
    revised = vb.revise(vb.load_result(tmp_path / "result.ome.zarr"), STROKES)
    np.testing.assert_array_equal(revised.labels, vb.segment(FLAT, scribbles=STROKES).labels)


@pytest.mark.parametrize(
    ("options", "stage"),
    [
        (vb.SegmentOptions(2, tolerance=0, max_iterations=8, device="cuda"), "Refining"),
        (vb.DeconvolveOptions(adaptive_noise=False, device="cuda"), "Restoring"),
    ],
)
def test_no_field_crosses_between_iterations(monkeypatch, options, stage):
    library = connect(monkeypatch, Library())
    image = phantoms.simulate(phantoms.blobs((72, 80, 80), 2, 4), DEEP_PSF, 0.05).image
    copied = []
    for step in solver_for(options).steps(Data([image], [vb.Channel(DEEP_PSF)])):
        copied += [library.copied.total()] * (step.stage == stage)
        if len(copied) == 6:
            break
    # What does cross is the sums of the rows, and the knots of the shading.
    assert len(copied) == 6
    assert np.diff(copied).max() < image.size * 4 / 2


def test_too_little_memory_on_the_gpu_means_tiles(monkeypatch):
    connect(monkeypatch, Library(free_bytes=FLAT.size * 250))
    assert vb.segment(FLAT, PSF, n_classes=3).sample is None
    tiled = vb.segment(FLAT, PSF, n_classes=3, device="cuda")
    assert tiled.sample is not None
    assert np.mean(tiled.labels == vb.segment(FLAT, PSF, n_classes=3).labels) > 0.98


def replayed(check, folder, **environment):
    """The kernels that pass a check, and all that the solvers launch on a GPU."""
    launches = {key: own for name in RUNS for key, own in on_gpu(name)[1].launches.items()}
    (folder / "launches").write_bytes(pickle.dumps(list(launches.values())))
    command = [sys.executable, simulated_gpu.__file__, check, folder / "launches"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split()), {name for (_, name), _ in launches}


def test_every_kernel_agrees_in_the_simulator_and_compiles_for_cuda(tmp_path):
    passed, launched = replayed("simulate", tmp_path, NUMBA_ENABLE_CUDASIM="1")
    assert passed == launched > {"ascend", "moments", "reweigh", "_extremes", "_scatter"}
    if not find_spec("numba_cuda"):
        pytest.skip("compiling needs numba-cuda")
    assert replayed("compile_for_cuda", tmp_path)[0] == launched


def test_without_a_gpu_a_sentence_says_so(monkeypatch, vbseg):
    monkeypatch.setattr(devices, "_gpu", cuda.connected)
    monkeypatch.setitem(sys.modules, "cupy", None)
    for run in (RUNS["segment"], RUNS["volume"], RUNS["denoise"]):
        with pytest.raises(vb.InputError, match='the "cuda" extra'):
            run(device="cuda")
    assert "extra" in vbseg("denoise", "in", "-o", "out", "--device", "cuda", status=2)
    monkeypatch.setitem(sys.modules, "cupy", Library())
    monkeypatch.setattr(cuda.cuda, "is_available", lambda: False)
    with pytest.raises(vb.InputError, match="No NVIDIA GPU with a working CUDA driver"):
        RUNS["deconvolve"](device="cuda")
    with pytest.raises(vb.InputError, match="device"):
        vb.segment(FLAT, device="gpu")


def test_choosing_the_gpu_in_a_widget_runs_anew_on_it(viewer, dock, run, monkeypatch):
    viewer.add_image(FLAT)
    widget, library = dock("Restore and segment"), connect(monkeypatch, Library())
    run(widget)
    assert not library.launches
    widget.device.value = "cuda"
    run(widget)
    assert library.launches and widget.status.value.startswith("Done")


def test_a_recipe_does_not_ask_for_a_gpu():
    on_gpu, plain = (vb.Recipe(vb.SegmentOptions(device=own)) for own in ("cuda", "auto"))
    assert recipe_to_json(on_gpu) == recipe_to_json(plain)
