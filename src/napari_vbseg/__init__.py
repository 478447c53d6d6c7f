"""Bayesian restoration and segmentation of blurred, noisy images, with nothing to tune.

Importing this package loads neither napari nor Qt.
"""

from importlib.metadata import version

from .batch.measuring.measurements import measure_objects, measure_porosity
from .batch.recipe import Channel, Recipe
from .batch.recipe_file import load_recipe, save_recipe
from .batch.replay import run_recipe
from .batch.series import Series, recipe_of
from .deconvolution.known import deconvolve_steps
from .deconvolution.myopic import myopic_steps
from .deconvolution.options import DeconvolveOptions, MyopicOptions
from .deconvolution.result import Deconvolution
from .files.picture import Picture
from .files.raw import RawLayout
from .files.reading import list_series, read_metadata, read_picture
from .files.writing import write_picture
from .imaging.beads import psf_from_beads
from .imaging.measured import prepare_psf
from .imaging.optics import optical_psf
from .imaging.psf import box_psf, disc_psf, gaussian_psf, psf_fwhm
from .imaging.steps import Step
from .imaging.validation import InputError
from .measure.contours import contour_paths
from .measure.objects import Objects
from .measure.porosity import Porosity
from .poisson.options import PoissonOptions
from .poisson.result import PoissonDenoising
from .poisson.solver import poisson_steps
from .segmentation.options import SegmentOptions
from .segmentation.result import Segmentation
from .segmentation.revision import revise
from .segmentation.solver import segment_steps
from .solvers import deconvolve, deconvolve_myopic, denoise_poisson, segment, segment_channels

__version__ = version("napari-vbseg")

__all__ = [
    "Channel",
    "Deconvolution",
    "DeconvolveOptions",
    "InputError",
    "MyopicOptions",
    "Objects",
    "Picture",
    "PoissonDenoising",
    "PoissonOptions",
    "Porosity",
    "RawLayout",
    "Recipe",
    "SegmentOptions",
    "Segmentation",
    "Series",
    "Step",
    "box_psf",
    "contour_paths",
    "deconvolve",
    "deconvolve_myopic",
    "deconvolve_steps",
    "denoise_poisson",
    "disc_psf",
    "gaussian_psf",
    "list_series",
    "load_recipe",
    "measure_objects",
    "measure_porosity",
    "myopic_steps",
    "optical_psf",
    "poisson_steps",
    "prepare_psf",
    "psf_from_beads",
    "psf_fwhm",
    "read_metadata",
    "read_picture",
    "recipe_of",
    "revise",
    "run_recipe",
    "save_recipe",
    "segment",
    "segment_channels",
    "segment_steps",
    "write_picture",
]
