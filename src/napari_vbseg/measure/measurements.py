"""Objects and porosity of an image of any size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Shape, is_lazy, loaded
from ..core.memory import MAX_WHOLE_PIXELS, affordable_pixels
from ..core.notes import Note
from ..core.steps import Work, outcome
from ..core.validation import InputError
from ..files.lazy import as_dask
from ..methods.segmentation.channels import channel_mean
from ..methods.segmentation.result import Segmentation
from ..tiling.executor import workers
from ..tiling.grid import checked_tile_shape, chosen_tile_shape
from .label_volume import Arrays, Classes, LabelVolume, outline_volume, unread_reals
from .objects.edits import Edit
from .objects.finding import objects_of
from .objects.instances import instances_of, with_edits
from .objects.intensities import intensity_columns
from .objects.label_kinds import LabelKind, fullest, kind_of
from .objects.properties import with_properties
from .objects.selection import Selection, Splitting
from .objects.table import Objects
from .passes import Tiling
from .porosity.pipeline import porosity_of
from .porosity.result import Porosity, PorosityOptions
from .porosity.sound_parts import is_composite, with_void_class

# The peak bytes a voxel of measuring whole, besides the input: of labels, split or not, where
# objects fill the image, and of refining a segmentation's pores.
LABEL_BYTES, REFINING_BYTES = 70, 140
# Labels, an image, and what `regionprops` takes for one large object.
PROPERTY_BYTES = 12
# Measuring whole is faster, and its labels can be painted on, so it may take this much memory.
MAX_WHOLE_BYTES = 1.5e9
# A tile with its halo has up to this many times the voxels of its core.
HALO_FACTOR = 3
KIND_NOTES = {
    LabelKind.INSTANCES: Note(
        "labels-are-instances", "Each number of the labels was taken for one object, and is kept."
    ),
    LabelKind.LAYERS: Note(
        "labels-are-layers",
        "The labels were taken for classes, and the lowest for the background. If they are "
        "objects, say so with instances=True or under Numbers are.",
    ),
    LabelKind.CLASSES_ON_ZERO: Note(
        "labels-are-classes", "The labels were taken for classes, and 0 for the background."
    ),
}


def tiling_for(
    outline: LabelVolume, arrays: Arrays, tile_shape: Sequence[int] | None, cost: float
) -> Tiling:
    """One tile for each image, if they can be measured whole at ``cost`` bytes a voxel."""
    shape = tuple(arrays["classes"].shape)
    sides, planes = shape[-outline.ndim :], (1,) * (len(shape) - outline.ndim)
    most = min(MAX_WHOLE_BYTES / cost, affordable_pixels(cost))
    if any(map(is_lazy, arrays.values())):
        most = min(most, MAX_WHOLE_PIXELS)
    if tile_shape is not None:
        sides = checked_tile_shape(tile_shape, shape)[-outline.ndim :]
    elif math.prod(shape) > most:
        sides = chosen_tile_shape(sides, [0] * outline.ndim, affordable_pixels(HALO_FACTOR * cost))
    else:
        read = {name: np.asarray(loaded(own)) for name, own in arrays.items()}
        return Tiling(outline, read, planes + sides, at_once=None)
    at_once = workers(affordable_pixels(HALO_FACTOR * cost) / math.prod(sides))
    return Tiling(outline, arrays, planes + sides, at_once)


def _kind(
    tiling: Tiling, selection: Selection, judged: LabelKind | None
) -> tuple[LabelKind, tuple[Note, ...]]:
    """What the labels name, and a sentence if that is not what a segmentation's do."""
    outline, labels, stated = tiling.outline, tiling.arrays["classes"], selection.instances
    if outline.segmentation and stated:
        raise InputError("A segmentation holds classes. For instances=True, give a label array.")
    is_given = selection.classes is not None and not stated
    if outline.segmentation or "numbered" in tiling.arrays or is_given:
        return LabelKind.CLASSES, ()
    images = (labels[n] for n in range(labels.shape[0])) if labels.ndim > outline.ndim else [labels]
    kind = LabelKind.INSTANCES if stated else judged or kind_of(fullest(images))
    if kind == LabelKind.INSTANCES and stated is False:
        kind = LabelKind.CLASSES
    notes = [KIND_NOTES[kind]] if kind in KIND_NOTES and stated is None else []
    if kind == LabelKind.INSTANCES and (selection.split or selection.fill_holes):
        notes.append(
            Note("not-split", "Objects that come with their numbers are not split or filled.")
        )
    return kind, tuple(notes)


def _checked_intensities(segmentation: Any, given: Any, shape: Shape) -> dict[str, Any]:
    """By default, those of a segmentation's own channels."""
    if given is None:
        channels = segmentation.channels if isinstance(segmentation, Segmentation) else ()
        return {f"channel_{number}": own.source for number, own in enumerate(channels)}
    if not isinstance(given, Mapping) or not all(isinstance(name, str) and name for name in given):
        raise InputError("intensities must give each image a name, as in {'gfp': image}.")
    return {name: unread_reals(own, f"image '{name}'", shape) for name, own in given.items()}


def object_work(
    segmentation: Segmentation | ArrayLike,
    *,
    tile_shape: Sequence[int] | None = None,
    labels: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    unit: str | None = None,
    image: ArrayLike | None = None,
    by_plane: bool | None = None,
    numbered: ArrayLike | None = None,
    kind: LabelKind | None = None,
    intensities: Mapping[str, ArrayLike] | None = None,
    edits: Sequence[Edit] = (),
    channels: Sequence[Segmentation] = (),
    **choices: Any,
) -> Work[Objects]:
    """`measure_objects`, with its progress.

    ``numbered`` objects take the place of those in the classes. ``kind`` is that of an array's
    labels, if it was judged on another frame. ``channels`` share their labels with the
    segmentation, and all show where objects are to be split.
    """
    if channels:
        segmentation, image = channel_mean(channels), channels[0].source
    outline, arrays = outline_volume(segmentation, labels, spacing, unit, image, by_plane)
    selection = Selection(**choices)
    shape = tuple(arrays["classes"].shape)
    if numbered is not None:
        arrays["numbered"] = unread_reals(numbered, "objects", shape)
    images = _checked_intensities(segmentation, intensities, shape)
    if not isinstance(edits, list | tuple) or not all(isinstance(own, Edit) for own in edits):
        raise InputError("edits must be a list such as [vb.Edit('remove', (y, x))].")
    if selection.ring and selection.ring < outline.steps.min():
        raise InputError(
            f"The ring must be at least one pixel, {outline.steps.min():g} {outline.unit}, wide."
        )
    if not images and (selection.ring or selection.subtract_background):
        if "raw" not in arrays:
            raise InputError("A ring or a background needs an image to measure. Give intensities.")
        images = {"intensity": arrays["raw"]}
    tiling = tiling_for(outline, arrays, tile_shape, LABEL_BYTES)
    if selection.properties and math.prod(tiling.shape) > affordable_pixels(PROPERTY_BYTES):
        raise InputError(
            "The image is too large for properties, which scikit-image measures in memory. "
            "Leave them out, or measure a crop."
        )
    kind, notes = _kind(tiling, selection, kind)
    if kind == LabelKind.INSTANCES or numbered is not None:
        given = tiling.arrays.get("numbered", tiling.arrays["classes"])
        objects = yield from instances_of(tiling.having(numbered=given), selection)
    else:
        objects = yield from objects_of(tiling, selection, kind == LabelKind.CLASSES_ON_ZERO)
    objects = replace(objects, notes=notes + objects.notes)
    if edits:
        objects = yield from with_edits(tiling, objects, edits)
    if images:
        numbers = objects.table["label"]
        columns = yield from intensity_columns(tiling, objects.labels, numbers, images, selection)
        objects = replace(objects, table=objects.table.assign(**columns))
    if selection.exclude_border:
        objects = objects.only(~objects.table["touches_border"].to_numpy())
    if not selection.properties:
        return objects
    volume = replace(outline, raw=loaded(tiling.arrays["raw"]) if "raw" in arrays else None)
    return with_properties(volume, objects, selection.properties)


def _with_void_class(run: Segmentation, labels: Any) -> tuple[Segmentation, Any]:
    """`with_void_class`, with edited ``labels`` to match. Large arrays are not copied."""
    if math.prod(run.labels.shape) > MAX_WHOLE_PIXELS:
        names = "labels", "probabilities", "residual"
        run = replace(run, **{name: as_dask(getattr(run, name)) for name in names})
        labels = as_dask(labels) if hasattr(labels, "shape") else labels
    sound = with_void_class(run)
    if labels is not None:
        # Whatever was painted with another number than a solid's can only be a pore.
        painted = np.sign(labels) + labels * np.less_equal(labels, len(run.class_means))
        labels = np.where(np.equal(labels, run.labels), sound.labels, painted).astype(np.uint8)
    return sound, labels


def with_any_void_class(segmentation: Any, labels: Any, is_named: bool) -> tuple[Any, Any]:
    """As a part is measured: in grey, and with a class for pores unless one is void or named so."""
    if not isinstance(segmentation, Segmentation):
        return segmentation, labels
    run = segmentation.in_grey()
    if len(run.class_means) == 1 or (not is_named and is_composite(run)):
        return _with_void_class(run, labels)
    return run, labels


def porosity_work(
    segmentation: Segmentation | ArrayLike,
    *,
    tile_shape: Sequence[int] | None = None,
    labels: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    unit: str | None = None,
    image: ArrayLike | None = None,
    by_plane: bool | None = None,
    mask: ArrayLike | None = None,
    **choices: Any,
) -> Work[Porosity]:
    """`measure_porosity`, with its progress."""
    is_named = choices.get("pore_classes") is not None
    segmentation, labels = with_any_void_class(segmentation, labels, is_named)
    outline, arrays = outline_volume(segmentation, labels, spacing, unit, image, by_plane)
    options = PorosityOptions(**choices)
    if mask is not None:
        arrays["mask"] = unread_reals(mask, "mask", tuple(arrays["classes"].shape))
    cost = REFINING_BYTES if outline.segmentation else LABEL_BYTES
    return (yield from porosity_of(tiling_for(outline, arrays, tile_shape, cost), options))


def measure_objects(
    segmentation: Segmentation | ArrayLike,
    classes: Classes | None = Selection.classes,
    *,
    labels: ArrayLike | None = None,
    intensities: Mapping[str, ArrayLike] | None = None,
    split: Splitting = Selection.split,
    diameter: float | None = Selection.diameter,
    fill_holes: bool | None = Selection.fill_holes,
    exclude_border: bool = Selection.exclude_border,
    ring: float | None = Selection.ring,
    subtract_background: bool = Selection.subtract_background,
    edits: Sequence[Edit] = (),
    min_size: float | None = Selection.min_size,
    max_size: float | None = Selection.max_size,
    spacing: ArrayLike | None = None,
    unit: str | None = None,
    image: ArrayLike | None = None,
    join_classes: bool | None = Selection.join_classes,
    by_plane: bool | None = None,
    properties: Sequence[str] = Selection.properties,
    instances: bool | None = Selection.instances,
    tile_shape: Sequence[int] | None = None,
) -> Objects:
    """Find the objects of some classes, and measure them in physical units.

    If a segmentation's objects are like cells, touching ones are split, their holes are filled and
    specks are left out. Pores, filaments and a connected phase stay as they were labelled, and so
    does any array. The result's ``notes`` say what was done.

    Parameters
    ----------
    segmentation
        A result of `segment`, or a 2-D or 3-D integer array of classes or of numbered objects.
    classes
        The classes to measure; by default all but the background, or the only one of an array.
    labels
        An edited class map that replaces the segmentation's. An edited pixel has confidence 1.
    intensities
        Images by name, such as ``{"gfp": image}``. Each gives the columns ``gfp_mean``,
        ``gfp_sum``, ``gfp_max`` and ``gfp_sd``, and none changes the outlines.
    split
        Whether to cut touching objects apart; or "more" or "less" than usual.
    diameter
        That of a typical object, in physical units. Giving it says that the objects are cells.
    fill_holes
        Whether a hole, up to the size of a typical object, is part of the object round it.
    exclude_border
        Leave out the objects that reach the edge of the image or of the mask.
    ring
        The width of a ring round each object, such as its cytoplasm, for ``gfp_ring_mean``.
    subtract_background
        Subtract the median round each object, and report it as ``gfp_background``.
    edits
        Corrections by pointing, in the order in which they were made: see `Edit`.
    min_size, max_size
        The range of areas or volumes to keep, in physical units. A ``min_size`` replaces the rule
        for specks, so 0 keeps them all.
    spacing, unit
        The voxel size, by default the segmentation's, and the name of its unit.
    image
        The grey values to average as ``intensity_raw``; by default the segmentation's input.
    join_classes
        Let one object span several classes, such as a nucleus with its nucleoli.
    by_plane
        Whether the planes of a stack are unrelated images; by default as in the segmentation.
    properties
        Further columns, by their names in `skimage.measure.regionprops`. They need the labels
        and the image to fit in memory.
    instances
        Whether each number of an array is one object, which then stays whole and keeps its
        number. By default this is judged from the array, and the result's ``notes`` say so.
    tile_shape
        Measure in tiles of this shape, as is done anyway if the image is large. The result's
        ``labels`` are then a dask array.

    Examples
    --------
    >>> import numpy as np
    >>> objects = measure_objects(np.pad(np.ones((4, 6), int), 1), spacing=0.5, unit="µm")
    >>> objects.table["area"].tolist()
    [6.0]
    """
    return outcome(
        object_work(
            segmentation,
            classes=classes,
            labels=labels,
            intensities=intensities,
            split=split,
            diameter=diameter,
            fill_holes=fill_holes,
            exclude_border=exclude_border,
            ring=ring,
            subtract_background=subtract_background,
            edits=edits,
            min_size=min_size,
            max_size=max_size,
            spacing=spacing,
            unit=unit,
            image=image,
            join_classes=join_classes,
            by_plane=by_plane,
            properties=properties,
            instances=instances,
            tile_shape=tile_shape,
        )
    )


def measure_porosity(
    segmentation: Segmentation | ArrayLike,
    *,
    labels: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    pore_classes: Classes | None = PorosityOptions.pore_classes,
    spacing: ArrayLike | None = None,
    unit: str | None = None,
    level: float = PorosityOptions.level,
    largest_pore: float | None = PorosityOptions.largest_pore,
    refine: bool = PorosityOptions.refine,
    image: ArrayLike | None = None,
    by_plane: bool | None = None,
    tile_shape: Sequence[int] | None = None,
) -> Porosity:
    """Measure the pores of a part, leaving out the air around it.

    Parameters
    ----------
    segmentation
        A result of `segment`, or a 2-D or 3-D integer array of class labels.
    labels, spacing, unit, image, by_plane, tile_shape
        As for `measure_objects`.
    mask
        The part, pores included. By default it is the mask that the segmentation was run with, or
        else the envelope of the solid.
    pore_classes
        The classes that are void: 1 by default, or 0 in a binary array. In any other array, 0 is
        outside the part unless it is named here.
    level
        The probability that the interval holds the true total.
    largest_pore
        The diameter above which an opening in the surface is the part's shape and not a pore. By
        default it follows from the pores inside.
    refine
        Resize a segmentation's pores, and add those that it missed, to agree with the grey values.
        Edited voxels are kept as they are. If False, the labels are counted as they stand.

    Examples
    --------
    >>> import numpy as np
    >>> part = np.pad([[1]], 2, constant_values=2)
    >>> measure_porosity(part).total
    0.04
    """
    return outcome(
        porosity_work(
            segmentation,
            labels=labels,
            mask=mask,
            pore_classes=pore_classes,
            spacing=spacing,
            unit=unit,
            level=level,
            largest_pore=largest_pore,
            refine=refine,
            image=image,
            by_plane=by_plane,
            tile_shape=tile_shape,
        )
    )
