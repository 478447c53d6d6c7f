"""Compiling the kernels while the user is still choosing an image, so that Run need not wait."""

import threading
from functools import cache

import numpy as np

from ..api import solver_steps
from ..methods.registry import solver_for
from ..methods.result import Channel
from ..methods.solver import Data
from ..models.options import DeconvolveOptions, SegmentOptions
from ..operators.psf import gaussian_psf


def _solve_a_tiny_image() -> None:
    image = np.pad(np.ones((8, 8)), 8) + np.random.default_rng(0).normal(0, 0.1, (24, 24))
    data = Data([image], [Channel(gaussian_psf(1))])
    for options in (SegmentOptions(n_classes=2), DeconvolveOptions()):
        for _ in solver_steps(solver_for(options), data):
            # Python waits for this thread before it exits.
            if not threading.main_thread().is_alive():
                return


@cache
def warm_up() -> threading.Thread:
    """Starts once in each process."""
    thread = threading.Thread(target=_solve_a_tiny_image, name="vbseg warm-up")
    thread.start()
    return thread
