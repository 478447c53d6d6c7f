"""Unmixing, from the channels to the result."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...core.arrays import Floats, Shape
from ...core.steps import Step, StopReason
from ...core.validation import InputError, check_unmixable
from ...estimate.spectral.hues import hues_of
from ...estimate.spectral.noise import band_noise, bands_of
from ...estimate.spectral.offsets import Darkest
from ...estimate.spectral.spectra import purest_spectra, source_count
from ...inference.separation import Mix, Separation
from ...models.bands import BandNoise, Bands
from ...models.options import MAX_SOURCES, UnmixOptions
from ...operators.smoothing import squared_slopes
from ..inputs import Inputs, Reading, ignored_pixels
from ..result import Channel
from ..solver import Data, Fields, Layout, Results, Solver
from .doubts import doubts, missed_offset
from .result import Unmixing

# Peak memory for each channel, for each source, and for each pair of sources.
BYTES_PER_PIXEL, BYTES_PER_SOURCE, BYTES_PER_PAIR = 90, 150, 35
# So many sources are allowed for until they are known.
USUAL_SOURCES = 4
# A longer axis is more likely a mistake.
MAX_BANDS = 512
# The noise follows the sources after every so many iterations.
REWEIGH_EVERY = 2
# The weights of the priors take this long to grow from their start.
MIN_ITERATIONS = 25
# A tile's edge disturbs the result over this many pixels.
REACH = 20.0
# With these factors in equation 26, the 95% intervals cover about that share of the tuning scenes.
FLAT_VARIANCE, EDGE_UNCERTAINTY = 1.3, 0.2


def _check(options: UnmixOptions, channels: int) -> None:
    check_unmixable(channels)
    if options.spectra is not None:
        count, length = np.shape(options.spectra)
        if length != channels:
            advice = "Transpose them." if count == channels else "Check the axis of the channels."
            raise InputError(
                f"Each spectrum has {length} values, but the image has {channels} channels. "
                + advice
            )
        if count > MAX_SOURCES:
            raise InputError(f"There are {count} spectra, and up to {MAX_SOURCES} can be unmixed.")
    elif (options.n_sources or 0) > channels:
        raise InputError(
            f"{options.n_sources} sources cannot be told apart in {channels} channels. "
            "Ask for fewer."
        )
    if isinstance(options.offset, tuple) and len(options.offset) != channels:
        raise InputError(f"There are {len(options.offset)} offsets for {channels} channels.")


def _mix(bands: Bands, noise: BandNoise, options: UnmixOptions) -> tuple[Mix, int | None]:
    """The model, and how many sources the image shows if their spectra had to be found."""
    darkest, given, shown = Darkest.of(bands, noise), options.offset, None
    offsets = darkest.background if given is None else np.full(len(bands.values), given, float)
    if options.spectra is None:
        hues = hues_of(bands, noise, offsets)
        shown = source_count(hues)
        spectra = purest_spectra(hues, options.n_sources or shown)
    else:
        spectra = np.array(options.spectra)
    return Mix(spectra, darkest.offsets(spectra) if given is None else offsets, noise), shown


def _fields(state: Separation) -> dict[str, Floats]:
    """The image and variance. Weights that were fitted to edges leave out where those may lie."""
    like, units = state.bands.like, state.units[:, None, None, None]
    image = state.with_local_flux(state.haze).reshape(-1, *state.bands.shape)
    variance = state.covariance().diagonal().T.reshape(image.shape)
    slopes = np.array([squared_slopes(own, like.coupling) for own in image])
    variance = FLAT_VARIANCE * variance + EDGE_UNCERTAINTY * np.sqrt(variance * slopes)
    variance = np.clip(variance * units**2, np.finfo("f4").tiny, np.finfo("f4").max)
    fields = {"image": image * units * like.inside, "variance": variance}
    return {name: own.astype(np.float32).reshape(-1, *like.shape) for name, own in fields.items()}


def _results(
    state: Separation, inputs: Inputs, options: UnmixOptions, shown: int | None, reason: StopReason
) -> Results:
    bands, mix = state.bands, state.mix
    names = tuple(options.names) or tuple(f"source {k + 1}" for k in range(len(mix.spectra)))
    separable, notes = doubts(state, names, shown)
    notes += missed_offset(state) if options.offset is None else ()
    ignored = np.count_nonzero(bands.like.inside.ravel() & ~bands.observed.all(axis=0))
    result = Unmixing(
        **_fields(state),  # type: ignore[arg-type]
        spectra=mix.spectra,
        offsets=mix.offsets,
        names=names,
        separable=separable,
        stop_reason=reason,
        options=options,
        setup=inputs.setup,
        notes=notes + ignored_pixels(int(ignored)),
    )
    return (result,) * len(bands.values)


@dataclass(frozen=True)
class UnmixingCalibration:
    """The model of a sample, and the scales of the sources' priors in each of its iterations."""

    readings: Sequence[Reading]
    mix: Mix
    units: Floats
    roughness: list[float]
    course: list[list[float]]
    haze: Floats

    @property
    def halo(self) -> Floats:
        return np.full(3, REACH)


def _advance(state: Separation, iteration: int, scales: Sequence[float] | None = None) -> None:
    if iteration % REWEIGH_EVERY == 0:
        state.reweigh()
    state.advance(scales)


class UnmixingSolver(Solver[UnmixOptions, UnmixingCalibration]):
    name, options_type = "unmix", UnmixOptions
    fields = ()
    outputs, extras = ("sources",), ("deviation",)
    mixes_channels = True

    @property
    def bytes_per_pixel(self) -> float:
        """Unless the spectra say otherwise, there may be as few channels as sources."""
        count, channels = np.shape(self.options.spectra or [[]])
        count = count if channels else self.options.n_sources or USUAL_SOURCES
        of_sources = count * (BYTES_PER_SOURCE + count * BYTES_PER_PAIR)
        return BYTES_PER_PIXEL + of_sources / (channels or count)

    def steps(self, data: Data) -> Generator[Step[Results], None, UnmixingCalibration]:
        options = self.options
        _check(options, len(data.images))
        yield Step("Measuring the noise", 0.0)
        inputs = replace(data, channels=[Channel()] * len(data.images)).inputs(BYTES_PER_PIXEL)
        channels = [own.observation for own in inputs]
        noise = band_noise(channels, None if options.spectra is None else np.array(options.spectra))
        bands = bands_of(channels, noise)
        yield Step("Reading the spectra", 0.0)
        mix, shown = _mix(bands, noise, options)
        if options.spectra is None:
            mix = replace(mix, noise=band_noise(channels, mix.spectra))
            bands = bands_of(channels, mix.noise)
        state, course = Separation(bands, mix), []
        for iteration in range(1, options.max_iterations + 1):
            before = state.amounts
            _advance(state, iteration)
            course.append([own.scale for own in state.sources])
            change, spread = (own.std(axis=1) for own in (state.amounts - before, before))
            # An absent source has no deviation, so the noise's is the least that counts.
            is_still = np.all(change <= options.tolerance * np.maximum(spread, 1))
            converged = bool(iteration >= MIN_ITERATIONS and is_still)
            reason = StopReason.of(converged, iteration == options.max_iterations)
            latest = state.snapshot()
            estimate = partial(_results, latest, inputs[0], options, shown, reason)
            yield Step("Unmixing", iteration / options.max_iterations, estimate)
            if converged:
                break
        learnt = mix, state.units, [own.roughness for own in state.sources], course, latest.haze
        return UnmixingCalibration([Reading.of(own) for own in inputs], *learnt)

    def solve(
        self, calibration: UnmixingCalibration, inputs: Mapping[int, Inputs], scribbles: Any
    ) -> Results:
        mix, numbers = calibration.mix, range(len(calibration.readings))
        bands = bands_of(
            [inputs[c].observation if c in inputs else None for c in numbers], mix.noise
        )
        held = calibration.units, calibration.roughness
        state = Separation(bands, mix, *held)
        for iteration, scales in enumerate(calibration.course, start=1):
            _advance(state, iteration, scales)
        state.haze = calibration.haze
        first = next(iter(inputs.values()))
        return _results(state, first, self.options, None, StopReason.CONVERGED)[: len(inputs)]

    def layout(
        self, shape: Shape, channels: int = 1, calibration: UnmixingCalibration | None = None
    ) -> Layout:
        count = len(calibration.units) if calibration else min(channels, MAX_SOURCES)
        return dict.fromkeys(("image", "variance"), ((count, *shape), np.float32))

    def shared_fields(
        self, calibration: UnmixingCalibration, channels: Sequence[Fields], tile: Data
    ) -> Fields:
        nothing = np.zeros((len(calibration.units), *tile.shape), np.float32)
        unsolved = {"image": nothing, "variance": nothing + np.finfo("f4").tiny}
        return next((own for own in channels if "spectra" in own), unsolved)

    def holding(self, result: Unmixing) -> UnmixOptions:
        found = {"spectra": result.spectra.tolist(), "offset": result.offsets.tolist()}
        return replace(self.options, **found)
