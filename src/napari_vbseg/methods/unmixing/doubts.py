"""Whether the sources can be told apart, and whether their spectra explain the image."""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Booleans, Floats
from ...core.notes import Note
from ...core.statistics import pixels_averaged, sample
from ...estimate.spectral.offsets import DARKEST_SHARE
from ...inference.separation import Separation
from ...models.bands import PILOT_SIGMA

INSEPARABLE = "sources-inseparable"
# No spectrum is known well enough to tell it from a mixture of the others within the first angle.
# Within the second it is, if its brightest parts are above one pixel's error.
SAME_DEGREES, ALIKE_DEGREES = 2.0, 10.0
BRIGHTEST = 0.995
# The spectra may leave this share of the image's light unexplained, noise aside.
UNEXPLAINED = 0.1
# An offset would matter if the darkest level of every channel is over this share of its mean.
HIDDEN_OFFSET = 0.5
# Channels that are this many times as many as the columns are more likely the rows.
TURNED = 10


def _pixels(state: Separation) -> tuple[Floats, Floats, Floats]:
    """At some pixels: the sources' amounts, the local light, and the noise's precision."""
    bands, mix = state.bands, state.mix
    chosen, local = sample(np.flatnonzero(bands.like.observed)), bands.local
    amounts = (state.units[:, None] * state.amounts)[:, chosen]
    return amounts, local[:, chosen] - mix.offsets[:, None], mix.noise.precision(local[:, chosen])


def _separable(spectra: Floats, amounts: Floats, precision: Floats) -> Booleans:
    def apart(rows: Floats) -> Floats:
        """The length of each row that no combination of the others has."""
        others = (np.delete(rows, k, axis=0).T for k in range(len(rows)))
        pairs = zip(rows, others, strict=True)
        return np.linalg.norm([x - rest @ np.linalg.lstsq(rest, x)[0] for x, rest in pairs], axis=1)

    light = (spectra.sum(axis=1) @ amounts).clip(1e-30)
    whitened = spectra / np.sqrt(np.average(1 / precision, axis=1, weights=light))
    sines = apart(whitened) / np.linalg.norm(whitened, axis=1)
    same, alike = np.sin(np.radians([SAME_DEGREES, ALIKE_DEGREES]))
    is_bright = np.quantile(amounts, BRIGHTEST, axis=1) * apart(whitened) > 1
    return (sines > alike) | ((sines > same) & is_bright)


def _unexplained(state: Separation, light: Floats, precision: Floats) -> float:
    basis = np.linalg.qr(state.mix.spectra.T)[0]
    missed = np.sum((light - basis @ (basis.T @ light)) ** 2, axis=0).mean()
    kept = 1 / pixels_averaged(PILOT_SIGMA * state.bands.like.coupling)
    noise = kept * np.sum(1 / precision, axis=0).mean()
    return float(np.sqrt(max(missed - noise, 0) / (np.sum(light**2, axis=0).mean() + 1e-30)))


def missed_offset(state: Separation) -> tuple[Note, ...]:
    """A note if no offset was found, but the image has no dark part to rule one out."""
    light = _pixels(state)[1]
    is_lit = np.all(np.quantile(light, DARKEST_SHARE, axis=1) > HIDDEN_OFFSET * light.mean(axis=1))
    is_open = not (state.mix.offsets.any() or state.mix.noise.are_counts)
    text = (
        "The image has no empty part, so no offset was taken off. If the detector has one, give "
        "it, or the amounts are too high."
    )
    return (Note("offset-unknown", text),) * bool(is_lit and is_open)


def doubts(
    state: Separation, names: Sequence[str], shown: int | None
) -> tuple[tuple[bool, ...], tuple[Note, ...]]:
    """Whether each source is separable, and notes. If blind, the image has ``shown`` spectra."""
    (amounts, light, precision), spectra = _pixels(state), state.mix.spectra
    separable, notes = _separable(spectra, amounts, precision), []
    if shown is not None and shown < len(names):
        separable[:] = False
        text = (
            f"The {len(names)} sources cannot be told apart: the image shows only {shown} "
            "clearly. Ask for fewer, or give their spectra."
        )
        notes.append(Note(INSEPARABLE, text))
    elif not separable.all():
        which = ", ".join(name for name, own in zip(names, separable, strict=True) if not own)
        cause = "their spectra are too alike for this much noise"
        if len(spectra) > spectra.shape[1]:
            cause = "there are more sources than channels"
        text = f"These sources cannot be told apart from the others, as {cause}: {which}."
        notes.append(Note(INSEPARABLE, text))
    if (share := _unexplained(state, light, precision)) > UNEXPLAINED:
        text = (
            f"The spectra leave {share:.0%} of the signal unexplained. A source may be missing, "
            "or a spectrum or the offset may be wrong."
        )
        notes.append(Note("spectra-misfit", text))
    if (channels := spectra.shape[1]) > TURNED * (width := state.bands.shape[2]) > TURNED:
        text = (
            f"The image was read as {channels} channels that are {width} pixels wide. "
            "Check the axis of the channels."
        )
        notes.append(Note("channel-axis", text))
    return tuple(separable.tolist()), tuple(notes)
