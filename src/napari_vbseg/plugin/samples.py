"""File > Open Sample. Nothing is downloaded."""

from importlib import resources
from typing import Any

import tifffile
from skimage import data

from .. import phantoms
from ..files.units import MICROMETRE

# As in `layers`, which would load napari for a demo that only writes files.
LayerData = tuple[Any, dict[str, Any], str]


def box_blur() -> list[LayerData]:
    scene = phantoms.box_blur_scene()
    psf = {"name": "box PSF", "visible": False, "contrast_limits": (0, scene.psf.max())}
    return [(scene.image, {"name": "two classes"}, "image"), (scene.psf, psf, "image")]


def porous_ct() -> list[LayerData]:
    geometry = {"scale": (10,) * 3, "units": (MICROMETRE,) * 3, "axis_labels": ("z", "y", "x")}
    return [(phantoms.porous_scene().image, {"name": "porous part", **geometry}, "image")]


def cell() -> list[LayerData]:
    """scikit-image's quantitative phase image of a cell (Paul Müller, CC0)."""
    geometry = {"scale": (0.107,) * 2, "units": (MICROMETRE,) * 2}
    return [(data.cell(), {"name": "cell", **geometry}, "image")]


def two_channels() -> list[LayerData]:
    """A crop of image A02_s9 of BBBC022 (Gustafsdottir et al. 2013, Broad Institute, CC0)."""
    with resources.as_file(resources.files(__package__) / "two_channels.tif") as path:
        nuclei, cytoplasm = tifffile.imread(path)
    return [
        (cytoplasm, {"name": "cytoplasm", "colormap": "green"}, "image"),
        (nuclei, {"name": "nuclei", "blending": "additive"}, "image"),
    ]


def stained_tissue() -> list[LayerData]:
    """scikit-image's colonic glands (CMMI; no known copyright restrictions)."""
    return [(data.immunohistochemistry()[256:, 256:], {"name": "tissue", "rgb": True}, "image")]


def few_photons() -> list[LayerData]:
    return [(phantoms.photon_scene()[0], {"name": "few photons"}, "image")]


def three_dyes() -> list[LayerData]:
    named = {"name": "three dyes", "axis_labels": ("c", "y", "x")}
    return [(phantoms.dye_scene()[0], named, "image")]


def bright_and_dim() -> list[LayerData]:
    geometry = {"scale": (0.5,) * 2, "units": (MICROMETRE,) * 2}
    return [(phantoms.unequal_bodies()[0], {"name": "cells", **geometry}, "image")]


def deep_stack() -> list[LayerData]:
    geometry = {"scale": phantoms.OIL_ON_CELLS["spacing"], "units": (MICROMETRE,) * 3}
    named = {"name": "deep stack", "axis_labels": ("z", "y", "x")}
    return [(phantoms.deep_scene()[0], named | geometry, "image")]


def cylinder() -> list[LayerData]:
    geometry = {"scale": (10,) * 3, "units": (MICROMETRE,) * 3, "axis_labels": ("z", "y", "x")}
    scene = phantoms.cylinder_scene((48, 80, 80), skin=-2)
    return [(scene.image, {"name": "cylinder", **geometry}, "image")]


def few_views() -> list[LayerData]:
    return [(phantoms.scan_scene().image, {"name": "24 views over 180°"}, "image")]
