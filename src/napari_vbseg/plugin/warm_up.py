"""Compiling the kernels while the user is still choosing an image, so that Run need not wait."""

import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from napari.utils.colormaps import DirectLabelColormap

from ..api import solver_steps
from ..measure.measurements import measure_objects
from ..methods.registry import solver_for
from ..methods.result import Channel
from ..methods.solver import Data
from ..models.options import DeconvolveOptions, PoissonOptions, SegmentOptions
from ..operators.psf import gaussian_psf


def _rehearsal() -> Iterator[Any]:
    image = np.pad(np.ones((8, 8)), 8) + np.random.default_rng(0).normal(0, 0.1, (24, 24))
    blurred = Data([image], [Channel(gaussian_psf(1))])
    yield from solver_steps(solver_for(SegmentOptions(n_classes=2)), blurred)
    yield from solver_steps(solver_for(DeconvolveOptions()), blurred)
    # napari compiles too, for the first layer of labels that has given colours.
    yield DirectLabelColormap(color_dict={1: "red", None: "transparent"}).map(np.ones(1, np.uint8))
    yield measure_objects(image > 0.5, split=True, image=image)
    counts = Data([np.round(20 * np.abs(image))], [Channel()])
    yield from solver_steps(solver_for(PoissonOptions()), counts)


def _rehearse() -> None:
    for _ in _rehearsal():
        # Python waits for this thread before it exits.
        if not threading.main_thread().is_alive():
            return


@cache
def warm_up() -> threading.Thread:
    """Starts once in each process."""
    thread = threading.Thread(target=_rehearse, name="vbseg warm-up")
    thread.start()
    return thread
