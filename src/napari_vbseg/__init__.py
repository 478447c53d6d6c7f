"""Bayesian restoration and segmentation of blurred, noisy images, with nothing to tune.

Importing this package loads neither napari nor Qt.
"""

from importlib.metadata import version

from .api import (
    deconvolve,
    deconvolve_myopic,
    deconvolve_steps,
    denoise_poisson,
    myopic_steps,
    poisson_steps,
    reconstruct,
    revise,
    segment,
    segment_channels,
    segment_steps,
    unmix,
)
from .core.steps import Step, StopReason
from .core.validation import InputError
from .estimate.beads import psf_from_beads, varying_psf_from_beads
from .estimate.measured_psf import prepare_psf
from .files.picture import Picture
from .files.raw import RawLayout
from .files.reading import list_series, read_metadata, read_picture
from .files.writing import write_picture
from .measure.contours import contour_paths
from .measure.inspection.limits import Limits, RegionLimits
from .measure.inspection.verdict import Verdict, judge
from .measure.measurements import measure_objects, measure_porosity
from .measure.objects.edits import Edit
from .measure.objects.table import Objects
from .measure.porosity.result import Porosity
from .measure.report.page import Report
from .measure.spots.api import find_spots
from .measure.spots.finding import Spots
from .measure.surfaces.api import measure_thickness, surface
from .measure.surfaces.mesh import Surface
from .measure.surfaces.thickness import Thickness
from .methods.deconvolution.result import Deconvolution
from .methods.poisson.result import PoissonDenoising
from .methods.reconstruction.result import Reconstruction
from .methods.result import Channel
from .methods.segmentation.channels import ColourSegmentation
from .methods.segmentation.result import Segmentation
from .methods.unmixing.result import Unmixing
from .models.geometry import FanBeam, ParallelBeam
from .models.options import (
    DeconvolveOptions,
    MyopicOptions,
    PoissonOptions,
    ReconstructOptions,
    SegmentOptions,
    UnmixOptions,
)
from .operators.depth_optics import depth_varying_psf
from .operators.optics import optical_psf
from .operators.psf import box_psf, disc_psf, gaussian_psf, psf_fwhm
from .operators.varying_psf import VaryingPsf
from .workflow.counting import ObjectOptions
from .workflow.inspecting import InspectionOptions
from .workflow.inspection import Inspection, inspect_series
from .workflow.measurements import measure_series
from .workflow.recipe import Recipe
from .workflow.recipe_file import load_recipe, save_recipe
from .workflow.replay import run_recipe
from .workflow.saved_results import load_result, save_result
from .workflow.series import Series, recipe_of

__version__ = version("napari-vbseg")

__all__ = [
    "Channel",
    "ColourSegmentation",
    "Deconvolution",
    "DeconvolveOptions",
    "Edit",
    "FanBeam",
    "InputError",
    "Inspection",
    "InspectionOptions",
    "Limits",
    "MyopicOptions",
    "ObjectOptions",
    "Objects",
    "ParallelBeam",
    "Picture",
    "PoissonDenoising",
    "PoissonOptions",
    "Porosity",
    "RawLayout",
    "Recipe",
    "ReconstructOptions",
    "Reconstruction",
    "RegionLimits",
    "Report",
    "SegmentOptions",
    "Segmentation",
    "Series",
    "Spots",
    "Step",
    "StopReason",
    "Surface",
    "Thickness",
    "UnmixOptions",
    "Unmixing",
    "VaryingPsf",
    "Verdict",
    "box_psf",
    "contour_paths",
    "deconvolve",
    "deconvolve_myopic",
    "deconvolve_steps",
    "denoise_poisson",
    "depth_varying_psf",
    "disc_psf",
    "find_spots",
    "gaussian_psf",
    "inspect_series",
    "judge",
    "list_series",
    "load_recipe",
    "load_result",
    "measure_objects",
    "measure_porosity",
    "measure_series",
    "measure_thickness",
    "myopic_steps",
    "optical_psf",
    "poisson_steps",
    "prepare_psf",
    "psf_from_beads",
    "psf_fwhm",
    "read_metadata",
    "read_picture",
    "recipe_of",
    "reconstruct",
    "revise",
    "run_recipe",
    "save_recipe",
    "save_result",
    "segment",
    "segment_channels",
    "segment_steps",
    "surface",
    "unmix",
    "varying_psf_from_beads",
    "write_picture",
]
