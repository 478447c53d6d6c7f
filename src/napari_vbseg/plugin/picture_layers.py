"""A picture as the keywords of a layer that shows it at its size and in its place."""

from collections.abc import Mapping
from typing import Any

from ..files.picture import UNKNOWN, Picture
from .layer_pictures import calibration_record
from .layers import METADATA_KEY


def geometry_for(picture: Picture, ndim: int) -> dict[str, Any]:
    """Along the first ``ndim`` axes, since an RGB layer has none for its colours."""
    axes = picture.axes[:ndim]
    roles = axes if "Z" in axes else "Z".join(axes.rsplit(UNKNOWN, 1))
    sizes = dict(zip("ZYX", picture.spacing or (1, 1, 1), strict=True))
    places = dict(zip("ZYX", picture.origin or (0, 0, 0), strict=True))
    # Without a unit, a guessed z stays a guess in every layer that napari derives from this one.
    units = dict.fromkeys("YX" if picture.depth_assumed else "ZYX", picture.unit or "pixel")
    return {
        "scale": [sizes.get(role, 1) for role in roles],
        "translate": [places.get(role, 0) for role in roles],
        "units": [units.get(role, "pixel") for role in roles],
        "axis_labels": [
            str(axis - ndim) if role == UNKNOWN else role.lower() for axis, role in enumerate(axes)
        ],
    }


def metadata_for(
    picture: Picture, geometry: Mapping[str, Any], record: Mapping[str, Any]
) -> dict[str, Any]:
    """A layer's ``metadata``: a ``record`` of it, and the calibration that its geometry lacks."""
    return {METADATA_KEY: {**record, "calibration": calibration_record(picture, geometry)}}
