"""From napari's layers to the solvers' arguments, and back to layer data."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from napari.layers import Image, Layer
from numpy.typing import ArrayLike

from .. import __version__
from ..imaging.arrays import Floats
from ..imaging.psf import Widths, psf_fwhm
from ..imaging.validation import InputError, check_image_shape, checked_spacing

LayerData = tuple[Any, dict[str, Any], str]
GEOMETRY = ("scale", "translate", "rotate", "shear", "units", "axis_labels")
# The entry in `layer.metadata` that says what an output is and how it was made.
METADATA_KEY = "vbseg"


def finest_data(layer: Layer) -> Any:
    """The full-resolution array, still lazy if the layer's is."""
    return layer.data[0] if layer.multiscale else layer.data


def voxel_size(layer: Layer, unit: Any = None) -> Floats:
    """A voxel's extent along each axis in the world, in ``unit`` or else that of the last axis."""
    corners = np.array([layer.data_to_world(p) for p in np.eye(layer.ndim + 1, layer.ndim, -1)])
    unit = layer.units[-1] if unit is None else unit
    factors = [
        (1 * own).to(unit).magnitude if own.is_compatible_with(unit) else 1 for own in layer.units
    ]
    return np.linalg.norm((corners[1:] - corners[0]) * factors, axis=1)


def unit_name(layer: Layer) -> str:
    """A short name for the unit of `voxel_size`."""
    if str(layer.units[-1]) != "pixel":
        return f"{layer.units[-1]:~P}"
    return "px" if np.allclose(voxel_size(layer), 1) else "scale units"


@dataclass(frozen=True)
class Source:
    """All that a run needs of its input layer, read at once: the layer may change or go."""

    name: str
    data: Any
    spacing: tuple[float, ...]
    unit: Any
    unit_name: str
    geometry: Mapping[str, Any]
    colormap: Any

    @classmethod
    def of(cls, layer: Image, spacing: Widths | None = None) -> "Source":
        if layer.rgb:
            raise InputError(
                f"'{layer.name}' is an RGB colour image. Right-click it, choose Split RGB, "
                "and pick one channel."
            )
        data = finest_data(layer)
        check_image_shape(tuple(data.shape))
        geometry = {name: getattr(layer, name) for name in GEOMETRY}
        geometry["affine"] = np.array(layer.affine.affine_matrix)
        sizes = checked_spacing(voxel_size(layer) if spacing is None else spacing, layer.ndim)
        unit = layer.units[-1], unit_name(layer)
        return cls(layer.name, data, tuple(map(float, sizes)), *unit, geometry, layer.colormap.name)

    def arguments(self, mask: Layer | ArrayLike | None, by_plane: bool) -> dict[str, Any]:
        """The solvers' geometry. The mask is copied, since the user may go on painting it."""
        mask = np.array(finest_data(mask)) if isinstance(mask, Layer) else mask
        return {"spacing": self.spacing, "mask": mask, "by_plane": by_plane}

    def psf_arguments(self, psf: Image | ArrayLike | None) -> dict[str, Any]:
        """``psf``, and its voxel size where both it and the image are calibrated."""
        if not isinstance(psf, Image):
            return {"psf": psf}
        if psf.rgb:
            raise InputError(f"The PSF '{psf.name}' is an RGB colour image.")
        sizes = voxel_size(psf, self.unit)
        image_is_plain = self.unit_name == "px" and np.allclose(self.spacing, 1)
        calibrated = unit_name(psf) != "px" and not image_is_plain
        return {"psf": finest_data(psf), "psf_spacing": tuple(sizes) if calibrated else None}

    def output(self, role: str, data: Any, kind: str, result: Any, **style: Any) -> LayerData:
        """Layer data that lies exactly over the input."""
        record = {"output": role, "version": __version__, "options": asdict(result.options)}
        if kind == "image":
            style = {"rgb": False, "colormap": self.colormap, **style}
        named = {"name": f"{self.name} {role}", "metadata": {METADATA_KEY: record}}
        return data, {**named, **self.geometry, **style}, kind

    def psf_output(self, psf: Floats, record: Mapping[str, Any], **style: Any) -> LayerData:
        """A PSF, at the voxel size that the run used, for other widgets to read."""
        ndim = psf.ndim
        metadata = {METADATA_KEY: {"output": "PSF", "version": __version__, **record}}
        geometry = {"scale": self.spacing[-ndim:], "units": (self.unit,) * ndim}
        named = {"name": f"{self.name} PSF", "metadata": metadata, "rgb": False}
        return psf, {**named, **geometry, "colormap": "inferno", **style}, "image"

    def estimated_psf_output(self, result: Any, by_plane: bool) -> LayerData:
        # A flat PSF that serves a whole stack stays 3-D, or it would ask for plane by plane.
        psf = result.psf[0] if by_plane else result.psf
        record = {"options": asdict(result.options), "fwhm": self.fwhm(psf)}
        return self.psf_output(psf, record, visible=False)

    def fwhm(self, psf: Floats) -> dict[str, float]:
        """The full width at half maximum along each axis, in the layer's unit."""
        widths = psf_fwhm(psf, self.spacing[-psf.ndim :])
        return dict(zip("zyx"[-psf.ndim :], map(float, widths), strict=True))

    def describe_psf(self, psf: Floats) -> str:
        widths = ", ".join(f"{axis} {width:.3g}" for axis, width in self.fwhm(psf).items())
        return f"Blur (FWHM): {widths} {self.unit_name}."

    def deviation_output(self, result: Any) -> LayerData:
        deviation = np.sqrt(result.variance)
        return self.output("standard deviation", deviation, "image", result, colormap="magma")

    def residual_output(self, result: Any) -> LayerData:
        reach = 4 * result.noise_sd
        style = {"colormap": "twilight_shifted", "contrast_limits": (-reach, reach)}
        return self.output("residual", result.residual, "image", result, **style)
