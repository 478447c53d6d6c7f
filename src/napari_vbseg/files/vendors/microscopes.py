"""Nikon's ND2, Leica's LIF and Zeiss's CZI."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from ...core.validation import InputError
from ..picture import StatedOptics
from ..stored import StoredImage, in_series
from ..units import MICROMETRE, Measure
from .planes import SAMPLES, Place, library, planar_images

LIF_SWEEPS = ("λ", "Λ")
CZI_TYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4"}
CZI_TYPES |= {"Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"}


def _positive(stated: Any) -> float | None:
    """Files write 0, -1 or nothing for what they do not know."""
    return float(stated) if stated and float(stated) > 0 else None


def _micrometres(metres: Any) -> Measure:
    return float(f"{float(metres) * 1e6:.12g}"), MICROMETRE


def _nd2_planes(path: Path, places: Sequence[Place]) -> list[Any]:
    with library("nd2", path).ND2File(path) as file:
        loops = {axis: n for axis, n in file.sizes.items() if axis not in f"CYX{SAMPLES}"}
        planes = []
        for place in places:
            index = [place.get(axis, 0) for axis in loops]
            frame = file.read_frame(int(np.ravel_multi_index(index or [0], [*loops.values()] or 1)))
            # A frame is a view of the open file.
            planes.append(np.array(frame[place.get("C", 0)] if "C" in file.sizes else frame))
        return planes


def _nd2_optics(channels: Sequence[Any]) -> StatedOptics:
    microscope = channels[0].microscope
    return StatedOptics(
        _positive(microscope.objectiveNumericalAperture),
        _positive(microscope.immersionRefractiveIndex),
        tuple(_positive(own.channel.emissionLambdaNm) for own in channels),
        any(
            "confocal" in flag.lower() for own in channels for flag in own.microscope.modalityFlags
        ),
    )


def nd2_images(path: Path) -> list[StoredImage]:
    with library("nd2", path).ND2File(path) as file:
        channels, measures = file.metadata.channels, dict[str, Measure]()
        is_stated = channels[0].volume.axesCalibrated if channels else [False] * 3
        for role, size, known in zip("XYZ", file.voxel_size(), is_stated, strict=True):
            measures |= {role: (size, MICROMETRE)} if known else {}
        for loop in (own.parameters for own in file.experiment if own.type == "TimeLoop"):
            measures["T"] = loop.periodDiff.avg or loop.periodMs, "ms"
        names = [own.channel.name for own in channels or ()]
        read, optics = partial(_nd2_planes, path), _nd2_optics(channels) if channels else None
        return in_series(planar_images(path, file.sizes, file.dtype, read, measures, names, optics))


def _lif_planes(path: Path, number: int, channel: str, places: Sequence[Place]) -> list[Any]:
    """``channel`` is the file's name for the axis that became C."""
    with library("liffile", path).LifFile(path) as file:
        own = ({channel if a == "C" else a: n for a, n in place.items()} for place in places)
        return [file.images[number].frame(**place) for place in own]


def _lif_bands(settings: Element) -> list[Element]:
    """The spectral window of each detector that is on."""
    detectors = settings.findall("DetectorList/Detector[@IsActive='1']")
    active = [own.get("Channel") for own in detectors]
    return [own for own in settings.findall("Spectro/MultiBand") if own.get("Channel") in active]


def _lif_channels(image: Any, channel: str) -> tuple[list[str], StatedOptics | None]:
    described, count = image.xml_element.find("Data/Image"), image.sizes.get(channel, 1)
    settings = described.find(".//*[@NumericalAperture]")
    names = [own.get("LUTName") for own in described.iter("ChannelDescription")]
    bands = [] if settings is None else _lif_bands(settings)
    emission = [
        (float(own.attrib["LeftWorld"]) + float(own.attrib["RightWorld"])) / 2 for own in bands
    ]
    if channel in LIF_SWEEPS:
        swept = np.round(image.coords[channel] * 1e9, 3).tolist()
        names = [f"{own:g} nm" for own in swept]
        emission = swept if channel == LIF_SWEEPS[0] else emission * count
    if settings is None:
        return names, None
    return names, StatedOptics(
        _positive(settings.get("NumericalAperture")),
        _positive(settings.get("RefractionIndex")),
        tuple(emission) * (len(emission) == count),
        "Confocal" in settings.tag,
        _positive(settings.get("PinholeAiry")),
    )


def lif_images(path: Path) -> list[StoredImage]:
    """A sweep of wavelengths counts as the channels, if there are no others."""
    images = []
    with library("liffile", path).LifFile(path) as file:
        for number, image in enumerate(file.images):
            if image.is_flim or not {"Y", "X"} <= set(image.sizes):
                continue
            channel = next((own for own in ("C", *LIF_SWEEPS) if own in image.sizes), "C")
            sizes = {"C" if a == channel else a: n for a, n in image.sizes.items()}
            steps = {axis: np.diff(own).mean() for axis, own in image.coords.items()}
            measures = {a: _micrometres(steps[a]) for a in "ZYX" if a in steps}
            measures |= {"T": (float(steps["T"]), "s")} if "T" in steps else {}
            read, about = partial(_lif_planes, path, number, channel), _lif_channels(image, channel)
            images += planar_images(path, sizes, image.dtype, read, measures, *about, image.path)
    if not images:
        raise InputError(f"{path.name} holds no image with an x and a y axis.")
    return in_series(images)


def _czi_planes(path: Path, scene: int | None, area: Any, places: Sequence[Place]) -> list[Any]:
    with library("pylibCZIrw.czi", path).open_czi(str(path)) as file:
        planes = [file.read(area, dict(place), scene) for place in places]
    # Colours are stored as blue, green and red.
    return [own[..., 0] if own.shape[-1] == 1 else own[..., ::-1] for own in planes]


def _czi_optics(root: Element, channels: Sequence[Element]) -> StatedOptics:
    objectives = root.findall(".//Information/Instrument/Objectives/Objective")
    used = [own.get("Id") for own in root.iterfind(".//Image/ObjectiveSettings/ObjectiveRef")]
    objective = max(objectives, key=lambda own: own.get("Id") in used, default=Element(""))
    index = objective.findtext("ImmersionRefractiveIndex")
    return StatedOptics(
        _positive(objective.findtext("LensNA")),
        _positive(index or root.findtext(".//Image/ObjectiveSettings/RefractiveIndex")),
        tuple(_positive(own.findtext("EmissionWavelength")) for own in channels),
        any("Confocal" in own.findtext("AcquisitionMode", "") for own in channels),
        _positive(channels[0].findtext("PinholeSizeAiry") if channels else None),
    )


def czi_images(path: Path) -> list[StoredImage]:
    """Each scene is an image, with the tiles of a mosaic put together."""
    with library("pylibCZIrw.czi", path).open_czi(str(path)) as file:
        root, kinds = ElementTree.fromstring(file.raw_metadata), set(file.pixel_types.values())
        lengths = {axis: stop - start for axis, (start, stop) in file.total_bounding_box.items()}
        whole = {None: file.total_bounding_rectangle_no_pyramid}
        scenes = file.scenes_bounding_rectangle_no_pyramid or whole
    if len(colours := {own.startswith("Bgr") for own in kinds}) > 1:
        raise InputError(f"{path.name} mixes grey and colour channels. Export them separately.")
    distances = root.findall(".//Scaling/Items/Distance")
    measures = {own.attrib["Id"]: _micrometres(own.findtext("Value") or 0) for own in distances}
    measures["T"] = float(root.findtext(".//T/Positions/Interval/Increment") or 0), "s"
    channels = root.findall(".//Information/Image/Dimensions/Channels/Channel")
    about = [own.get("Name", "") for own in channels], _czi_optics(root, channels)
    outer = {axis: lengths[axis] for axis in (*"TCZ", *lengths) if axis not in "YX"}
    dtype, images = np.result_type(*(CZI_TYPES[own] for own in kinds)), []
    for scene, area in scenes.items():
        sizes = outer | {"Y": area.h, "X": area.w} | ({SAMPLES: 3} if any(colours) else {})
        read, named = (
            partial(_czi_planes, path, scene, area),
            root.find(f".//Scene[@Index='{scene}']"),
        )
        name = "" if named is None else named.get("Name", "")
        images += planar_images(path, sizes, dtype, read, measures, *about, name)
    return in_series(images)
