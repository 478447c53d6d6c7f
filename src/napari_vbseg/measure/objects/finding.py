"""Objects in a map of classes. What the user left open is decided by whether they are like cells.

Cells and nuclei are compact, and of about one size. Touching ones are split, their holes filled,
and specks dropped. Pores, filaments and a connected phase are measured as they were labelled.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ...core.arrays import Floats
from ...core.notes import Note
from ...core.statistics import weighted_quantile
from ...core.steps import Work
from ...methods.segmentation.uneven import OWN_LEVELS
from ..joining import Joiner
from ..passes import Tiling
from .outlining import Outlined, Scale, outlined, sizes_in
from .selection import Selection
from .table import Objects
from .tabulating import tabulated

# Whether an object is cut from its neighbour depends on the neighbour's middle, three radii from
# its far side, and on the depth there.
HALO_RADII = 4.0
# By the number of axes: the widest halo, in voxels, that leaves a tile within about a gigabyte.
MAX_HALO = {2: 256, 3: 48}
# Small objects are smoothed by more than their share, and need this halo at least.
MIN_HALO = 12
# Once split, half of the cells' volume is in bodies this compact, and at most this elongated.
# Uneven objects have ragged outlines, and the segmentation has found them separate already.
COMPACT, COMPACT_IF_UNEVEN, ELONGATED = -0.05, -0.12, 3.5
# If the quartiles of the cross-sections differ by more than this factor, small ones are no specks.
ONE_SIZE = 2.5
# A speck has less than this share of a typical object's size. Uneven objects come with debris,
# while a small body of an even material is mostly real.
UNEVEN_SPECK, EVEN_SPECK = 0.1, 0.04
# A body that fills this share of its image, or has this many holes, is a part and no cell.
LARGE, POROUS = 0.15, 3
AS_LABELLED = Note(
    "objects-as-labelled",
    "The objects are not like cells or grains, so they were not split, filled or left out.",
)


@dataclass
class _Found:
    """What the tiles have given so far, under one ``selection``."""

    joiner: Joiner
    selection: Selection
    shapes: list[Floats] = field(default_factory=lambda: [np.zeros((0, 3))])
    holes: int = 0
    specks: int = 0

    def add(self, number: int, tile: Outlined) -> None:
        self.joiner.add(number, tile.pieces)
        self.shapes.append(tile.shapes)
        self.holes += tile.holes
        self.specks += tile.specks


@dataclass(frozen=True)
class _Survey:
    """The scale of each unrelated image, and what the clumps of all of them are like."""

    scales: list[Scale]
    are_one_size: bool = False
    is_connected: bool = False


def _is_uneven(tiling: Tiling) -> bool:
    """Whether the segmentation itself found separate objects of differing brightness."""
    run = tiling.outline.segmentation
    return bool(run and any(note.code == OWN_LEVELS.code for note in run.notes))


def _surveyed(tiling: Tiling, selection: Selection) -> Work[_Survey]:
    outline, widest = tiling.outline, MAX_HALO[tiling.outline.ndim]
    arrays = tiling.only("image" if outline.segmentation else "raw")
    task = partial(sizes_in, selection=selection)
    sized = yield from tiling.run("Sizing the objects", task, arrays, widest / 2)
    sums, voxels = np.sum([own.greys for own in sized], axis=0)
    inner, outer = (sums / np.maximum(voxels, 1)).tolist()
    greys = (inner, outer) if voxels.all() and abs(inner - outer) > 0 else None
    scales, ratios = [], []
    for image in tiling.images:
        radii = np.concatenate([sized[number].radii for number in image])
        # Each clump weighs as much as its radius, so that specks hardly count.
        radii = radii if radii.size else np.array([widest])
        (radius,), (low, high) = (
            weighted_quantile(radii, [0.5]),
            weighted_quantile(radii**2, (0.25, 0.75)),
        )
        if selection.diameter:
            radius = selection.diameter / 2 / outline.steps.min()
        scales.append(Scale(float(radius), greys))
        ratios.append(high / low)
    is_connected = 2 * sum(own.spanning for own in sized) > voxels[0]
    return _Survey(scales, bool(selection.diameter or np.median(ratios) < ONE_SIZE), is_connected)


def _found(tiling: Tiling, selection: Selection, survey: _Survey, speck: float) -> Work[_Found]:
    outline, found = tiling.outline, _Found(Joiner(tiling), selection)
    is_plain = not (selection.split or selection.fill_holes or speck)
    read = () if is_plain else ("labels", "image" if outline.segmentation else "raw")
    arrays = tiling.only(*read)
    for image, scale in zip(tiling.images, survey.scales, strict=True):
        halo = np.clip(HALO_RADII * scale.radius / outline.aspect, MIN_HALO, MAX_HALO[outline.ndim])
        task = partial(outlined, selection=selection, scale=scale, speck=speck)
        yield from tiling.run(
            "Finding objects", task, arrays, 1 if is_plain else halo, image, found.add
        )
    return found


def _decided(selection: Selection, are_cells: bool) -> Selection:
    return replace(
        selection,
        split=are_cells if selection.split is None else selection.split,
        fill_holes=are_cells if selection.fill_holes is None else selection.fill_holes,
        join_classes=are_cells if selection.join_classes is None else selection.join_classes,
    )


def _are_compact(found: _Found, is_uneven: bool) -> bool:
    voxels, compactness, elongation = np.vstack(found.shapes).T
    least = COMPACT_IF_UNEVEN if is_uneven else COMPACT
    return bool(2 * voxels[(compactness > least) & (elongation < ELONGATED)].sum() > voxels.sum())


def _are_parts(tiling: Tiling, found: _Found) -> bool:
    """Whether the holes are pores and the bright spots inclusions, which must stay in view."""
    voxels = np.vstack(found.shapes)[:, 0]
    is_large = voxels.max(initial=0) > LARGE * math.prod(tiling.shape[-tiling.outline.ndim :])
    has_inner = bool(found.holes) or np.size(found.selection.classes or ()) > 1
    return bool((is_large and has_inner) or found.holes > POROUS * len(voxels))


def _as_a_person_would(tiling: Tiling, selection: Selection) -> Work[tuple[_Found, _Survey]]:
    """Try the objects as cells, and keep that if they then look like cells."""
    trial = replace(_decided(selection, True), split=selection.split or True)
    survey, is_uneven = (yield from _surveyed(tiling, trial)), _is_uneven(tiling)
    speck = UNEVEN_SPECK if is_uneven or selection.diameter else EVEN_SPECK * survey.are_one_size
    speck *= selection.min_size is None
    if is_uneven or selection.diameter or not survey.is_connected:
        found = yield from _found(tiling, trial, survey, speck)
        are_cells = _are_compact(found, is_uneven) and (is_uneven or not _are_parts(tiling, found))
        if are_cells or selection.diameter:
            if selection.split is False:
                found = yield from _found(tiling, _decided(selection, True), survey, speck)
            return found, survey
    return (yield from _as_asked(tiling, _decided(selection, False)))


def _as_asked(tiling: Tiling, selection: Selection) -> Work[tuple[_Found, _Survey]]:
    survey = _Survey([Scale(1.0, None)] * len(tiling.images))
    if selection.split or selection.fill_holes:
        survey = yield from _surveyed(tiling, selection)
    return (yield from _found(tiling, selection, survey, speck=0)), survey


def _notes(tiling: Tiling, found: _Found, survey: _Survey) -> tuple[Note, ...]:
    selection, outline = found.selection, tiling.outline
    width = 2 * np.median([own.radius for own in survey.scales]) * outline.steps.min()
    specks = f"{found.specks:,} {'speck was' if found.specks == 1 else 'specks were'} left out."
    sentences = {
        Note(
            "objects-split",
            f"Touching objects were split. A typical one is {width:.3g} {outline.unit} wide.",
        ): selection.split,
        Note("holes-filled", "Holes in the objects were filled."): found.holes,
        Note("classes-joined", "Brighter parts count as part of their object."): (
            selection.join_classes and np.size(selection.classes or ()) > 1
        ),
        Note("specks-dropped", specks): found.specks,
    }
    return tuple(note for note, holds in sentences.items() if holds)


def objects_of(tiling: Tiling, asked: Selection, on_zero: bool) -> Work[Objects]:
    outline, run = tiling.outline, tiling.outline.segmentation
    present, _ = yield from tiling.census()
    selection = asked.among(outline, present, on_zero)
    chosen = np.atleast_1d(selection.classes or [])
    # The background's class holds pores, and an array does not say what its classes are.
    is_open = run and all(k in run.object_classes or k > len(run.class_means) for k in chosen)
    if is_open and chosen.size:
        found, survey = yield from _as_a_person_would(tiling, selection)
    else:
        found, survey = yield from _as_asked(tiling, _decided(selection, bool(selection.diameter)))
    numbered = found.joiner.numbered(partial(selection.keeps, voxel_size=outline.voxel_size))
    notes = _notes(tiling, found, survey)
    if is_open and chosen.size and asked.split is None and not notes:
        notes = (AS_LABELLED,)
    return replace((yield from tabulated(tiling, numbered)), notes=notes)
