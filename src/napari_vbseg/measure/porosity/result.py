"""The porosity of a part: the options, the result, and how counts become one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...core.arrays import Booleans, Floats, Integers
from ...core.notes import Note
from ...core.saving import PathLike
from ...core.validation import check_number, check_probability
from ...methods.inputs import versions
from ...models.options import MAX_CLASSES
from ..label_volume import Classes, LabelVolume, checked_classes
from ..objects.table import Objects
from .envelope import Envelope
from .uncertainty import Refined

FEATURELESS = Note(
    "featureless",
    "The image shows only one material, which could be air. If it lies within the part, give a "
    "mask that says so.",
)
TWO_MATERIALS = Note(
    "inclusions-not-sought",
    "Only two materials were allowed and the labels were not refined, so dense inclusions were "
    "not sought.",
)


@dataclass(frozen=True)
class Porosity:
    """The pores of a part. Every share is a fraction of the part, pores included.

    Measured in tiles, ``part``, ``labels``, ``void`` and the defects' labels are lazy.

    Attributes
    ----------
    total, closed, open
        The share of all pores, of those sealed from the air, and of those that reach it.
    labelled
        The total by the labels as they were given, before the pores were refined.
    interval, level
        Bounds that hold the true total with probability ``level``; None for a plain array.
    uncertainty
        The standard deviation that each source of error adds to the total, by its name.
    part
        True inside the part's envelope.
    labels, phase_fractions
        The class map that was measured, with its refined pores, and the share of each class.
    profile
        One row a slice along the first axis: slice, position, part_size, total, closed and open.
        The shares are NaN where a slice misses the part.
    pores, inclusions
        The pores and cracks, and the dense inclusions, as objects. Their tables have the further
        columns ``kind``, ``length``, ``opening``, ``distance_to_surface`` and ``open``, and the
        standard errors ``diameter_sd`` and ``length_sd``.
    void
        Each voxel's share of pore, which is 0 outside the part.
    detection_limit
        The diameter of the smallest pore that is found nine times in ten; None for a plain array.
    has_surface
        Whether any air is in view. If not, nothing is known of which pores are open.
    class_names, picture, settings, versions
        For the report: each label's name, the grey values if known, and how the result came about.
    notes
        Sentences on what was assumed.
    """

    total: float
    closed: float
    open: float
    labelled: float
    interval: tuple[float, float] | None
    level: float
    uncertainty: dict[str, float]
    part: Booleans
    labels: Integers
    phase_fractions: dict[int, float]
    profile: pd.DataFrame
    pores: Objects
    inclusions: Objects
    void: Floats
    detection_limit: float | None
    has_surface: bool
    class_names: dict[int, str]
    picture: Floats | None
    settings: dict[str, Any]
    versions: dict[str, str]
    notes: tuple[Note, ...]
    refined: Refined | None = field(default=None, repr=False)

    @property
    def defects(self) -> pd.DataFrame:
        """One table of the pores, the cracks and the inclusions."""
        return pd.concat([self.pores.table, self.inclusions.table], ignore_index=True)

    def interval_of(self, void_voxels: float, part_voxels: float) -> tuple[float, float] | None:
        """Bounds on the porosity of a region of the part that holds this much `void`."""
        return self.refined.interval(self.level, void_voxels, part_voxels) if self.refined else None

    def html(self, title: str | None = None) -> str:
        """The report without a verdict, as one page that needs no other file. See `Report`."""
        return self._report(title).html()

    def write_report(
        self, path: PathLike, title: str | None = None, overwrite: bool = False
    ) -> None:
        self._report(title).save(path, overwrite)

    def _report(self, title: str | None) -> Any:
        # The report is built on this module, and only these shortcuts lead back to it.
        from ..report.page import Report

        return Report(self, title=title)


@dataclass(frozen=True)
class PorosityOptions:
    """See `measure_porosity`."""

    pore_classes: Classes | None = None
    level: float = 0.95
    largest_pore: float | None = None
    refine: bool = True

    def __post_init__(self) -> None:
        check_probability("level", self.level)
        if self.largest_pore is not None:
            check_number("largest_pore", self.largest_pore, positive=True)

    def void_classes(self, volume: LabelVolume, present: Sequence[int]) -> tuple[int, ...]:
        """The pore classes, checked against those ``present``, or else chosen from them."""
        if self.pore_classes is not None:
            return checked_classes("pore_classes", self.pore_classes, volume, present)
        if volume.segmentation or len(present) != 2 or present[0] != 0:
            return (1,)
        # 0 and a class above the first are the labels of a sound part inside a mask.
        return (1,) if 1 < present[1] <= MAX_CLASSES else (0,)


class Counts(NamedTuple):
    """Numbers of voxels, before refining. ``left_out`` is the solid outside the part."""

    part: int
    pores: int
    air: int
    edited: int
    left_out: int


class Part(NamedTuple):
    """The voxels ``inside`` a part, and its ``envelope`` unless a mask gave it."""

    inside: Booleans
    counts: Counts
    envelope: Envelope | None
    had_haze: bool


class Defects(NamedTuple):
    pores: Objects
    inclusions: Objects
    void: Floats


def _notes(
    volume: LabelVolume, part: Part, total: float, labelled: float, phases: int, refine: bool
) -> tuple[Note, ...]:
    envelope, air, notes = part.envelope, part.counts.air, []
    if envelope and air:
        notes.append(
            Note(
                "envelope-automatic",
                "The part's envelope was found automatically. Openings wider than "
                f"{envelope.largest_pore:.3g} {volume.unit} count as its shape, not as pores.",
            )
        )
    if part.had_haze:
        notes.append(
            Note(
                "bright-air",
                "Some of what was labelled solid fades into the air with no step in grey, and was "
                "taken for bright air. Give a mask if it is part.",
            )
        )
    if envelope and envelope.bores:
        notes.append(
            Note("bore", "A large central hole was taken for a bore. Give a mask if it is a pore.")
        )
    if envelope and envelope.channels:
        notes.append(
            Note(
                "channel",
                "A round hole of constant width was taken for a drilled hole or a channel, and is "
                "no porosity. Give a mask or largest_pore if it is a defect.",
            )
        )
    if not air:
        notes.append(
            Note(
                "no-air",
                "No air is in view, so no pore is known to be open and all count as closed.",
            )
        )
    if volume.segmentation and not (labelled or air):
        notes.append(
            Note(
                "no-void",
                "The segmentation found no void. A wide, faint defect can pass for shading, and "
                "the interval does not allow for that. Check the image, and paint any you see.",
            )
        )
    if (run := volume.segmentation) and not volume.is_radiograph:
        if envelope and not air and phases == 1:
            notes.append(FEATURELESS)
        if run.options.n_classes == 2 and not refine:
            notes.append(TWO_MATERIALS)
    if total == 1:
        notes.append(Note("all-pore", "The part is all pore. Check pore_classes."))
    if total != labelled:
        notes.append(
            Note(
                "pores-refined",
                "Pores were sized by the material missing from them. "
                f"The labels alone give {100 * labelled:.3g}%.",
            )
        )
    return (*notes, *(volume.segmentation.notes if volume.segmentation else ()))


def _profile(volume: LabelVolume, counts: Floats) -> pd.DataFrame:
    size, total, open_ = counts
    slices, divisor = np.arange(len(size)), np.where(size > 0, size, np.nan)
    return pd.DataFrame(
        {
            "slice": slices,
            "position": slices * volume.spacing[0],
            "part_size": size * volume.voxel_size,
            "total": total / divisor,
            "closed": (total - open_) / divisor,
            "open": open_ / divisor,
        }
    )


def _run_settings(volume: LabelVolume, refine: bool, edited: int) -> dict[str, Any]:
    if not (run := volume.segmentation):
        return {}
    return {
        "refine": bool(refine),
        "edited voxels": edited,
        **{own.name: getattr(run.options, own.name) for own in fields(run.options) if own.repr},
        "PSF": "estimated" if run.setup.psf is None else "given",
        "noise_sd": run.noise_sd,
        "converged": run.converged,
    }


def _phase_fractions(
    counts: Mapping[int, int], void_classes: tuple[int, ...], total: float
) -> dict[int, float]:
    """The void's classes share the porosity, and the others the rest, as their voxels do."""
    void = sum(counts.get(kind, 0) for kind in void_classes)
    solid = sum(counts.values()) - void
    return {
        kind: count / void * total if kind in void_classes else count / solid * (1 - total)
        for kind, count in counts.items()
    }


def _interval(refined: Refined, level: float, total: float) -> tuple[float, float]:
    """Stretched, if the labels were counted as they stand, to hold their ``total`` too."""
    low, high = refined.interval(level, refined.void, refined.size)
    return min(low, total), max(high, total)


def summarised(
    volume: LabelVolume,
    options: PorosityOptions,
    part: Part,
    refined: Refined | None,
    defects: Defects,
    slices: Floats,
    phases: Mapping[int, int],
) -> Porosity:
    """The result, from counts of voxels.

    ``slices`` has rows for the part, its pores and its open pores. ``phases`` is by class.
    """
    run, level, void_classes = volume.segmentation, options.level, volume.void_classes
    counts, envelope, size = part.counts, part.envelope, part.counts.part
    total, open_ = (slices[1:].sum(axis=1) / size).tolist()
    labelled = counts.pores / size
    settings = {
        "shape": part.inside.shape,
        "pore_classes": void_classes,
        **({"largest_pore": envelope.largest_pore} if envelope else {"part": "mask"}),
        **_run_settings(volume, options.refine, counts.edited),
    }
    fractions = dict.fromkeys(range(1, len(run.class_means) + 1) if run else void_classes, 0.0)
    fractions |= _phase_fractions(phases, void_classes, total)
    notes = _notes(volume, part, total, labelled, len(phases), options.refine)
    if options.pore_classes is None and void_classes == (0,):
        notes = (
            Note(
                "binary-labels",
                "The labels are binary, so 0 was taken for void and the rest for solid.",
            ),
            *notes,
        )
    return Porosity(
        total=total,
        closed=total - open_,
        open=open_,
        labelled=labelled,
        interval=_interval(refined, level, total) if refined else None,
        level=float(level),
        uncertainty=refined.deviations if refined else {},
        part=part.inside,
        labels=volume.classes,
        phase_fractions=dict(sorted(fractions.items())),
        profile=_profile(volume, slices),
        **defects._asdict(),
        detection_limit=refined.detection_limit if refined else None,
        has_surface=counts.air > 0,
        class_names={k: volume.class_name(k) for k in fractions},
        picture=volume.raw,
        settings=settings,
        versions=dict(run.setup.versions) if run else versions(),
        notes=notes,
        refined=refined,
    )
