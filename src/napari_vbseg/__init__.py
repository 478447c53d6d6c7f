"""Bayesian restoration and segmentation of blurred, noisy images, with nothing to tune.

Importing this package loads neither napari nor Qt.
"""

from importlib.metadata import version

from .imaging.psf import box_psf, gaussian_psf
from .imaging.steps import Step
from .imaging.validation import InputError
from .measure.contours import contour_paths
from .segmentation.options import SegmentOptions
from .segmentation.result import Segmentation
from .segmentation.solver import segment, segment_steps

__version__ = version("napari-vbseg")

__all__ = [
    "InputError",
    "SegmentOptions",
    "Segmentation",
    "Step",
    "box_psf",
    "contour_paths",
    "gaussian_psf",
    "segment",
    "segment_steps",
]
