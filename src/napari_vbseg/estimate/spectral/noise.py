"""Which values of an image's channels to trust, and how far."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from ...core.arrays import Booleans, Floats
from ...core.statistics import finest_detail, sample
from ...models.bands import BandNoise, Bands
from ...models.noise import NoiseCurve
from ...models.observation import NOISE_FLOOR, Observation
from ...models.options import PoissonOptions
from ..blend import DIMMEST
from ..camera import COUNT_RATIO, MAX_COUNTS, calibrate, ceiling
from ..preprocessing import NOISELESS

# A spike below this many deviations of its channel's noise is photons after all.
SPIKE_SDS = 10.0
# A value this many photons below none was not measured.
NO_LIGHT = 3.0
# A channel with less than this share of the usual gain had too little light to show its own.
UNSEEN_GAIN = 0.5
# Saturation takes more than this many photons, in more than this many pixels.
LEAST_CLIPPED = 10
# With so many pixels for each channel, their correlations can be read.
PIXELS_PER_CHANNEL = 10
# The finest detail of so many neighbouring pixels is worth one independent value.
DETAIL_AREA = (70 / 36) ** 2
# A variance that is fitted beside the sources' texture is raised by this many standard errors.
CAUTION_SDS = 1.0


def _real(bands: Bands, spikes: Booleans, noise: BandNoise) -> Booleans:
    """Those of the ``spikes`` that are within the noise, or show in another channel too."""
    surprise = np.abs(bands.values - bands.local) * np.sqrt(noise.precision(bands.local))
    is_shared = np.sum(spikes | (surprise > SPIKE_SDS / 2), axis=0) > 1
    return spikes & (is_shared | (surprise < SPIKE_SDS))


def bands_of(channels: Sequence[Observation | None], noise: BandNoise | None = None) -> Bands:
    """A channel is None if none of it was observed. With the ``noise``, spikes are looked at again.

    Seen alone, a channel may take a dye's absence for padding and a small spot for a hot pixel.
    The other channels tell them apart.
    """
    like = next(own for own in channels if own)
    values = np.zeros((len(channels), like.values.size), np.float32)
    source, (observed, spikes, empty) = values.copy(), np.zeros((3, *values.shape), bool)
    for c, own in enumerate(channels):
        if own:
            values[c], source[c] = own.values.ravel() * own.scale + own.offset, own.source.ravel()
            observed[c], blank = own.observed.ravel(), own.blank.ravel()
            spikes[c] = own.inside.ravel() & np.isfinite(source[c]) & ~blank & ~observed[c]
            empty[c] = blank & (source[c] < values[c].mean())
    padding = empty[[own is not None for own in channels]].all(axis=0)
    if noise is not None:
        # No light at all is no padding: that lies below the camera's range.
        gains, zeros = noise.cameras
        padding &= np.all(~empty | (source < zeros - NO_LIGHT * gains), axis=0)
        observed |= _real(Bands(np.where(spikes, source, values), observed, like), spikes, noise)
        # The other channels tell what a saturated one would have shown, if enough are left.
        clipped = source >= np.reshape(noise.ceilings, (-1, 1))
        observed &= ~(clipped & (2 * clipped.sum(axis=0) <= len(clipped)))
    observed |= empty & ~padding
    seen, padding = np.reshape([observed.any(axis=0), padding], (2, *like.inside.shape))
    like = replace(like, observed=seen, noisy=seen, inside=like.inside & ~padding)
    return Bands(np.where(observed, source, values), observed, like)


def _beside_texture(precision: Floats, spectra: Floats, samples: float) -> Floats:
    """The most noise that each channel can have, if each source has a texture of its own.

    This is the generalised least-squares fit of a covariance, from its inverse (equation 48).
    """
    parts = np.vstack([np.eye(len(precision)), spectra])
    products = parts @ precision @ parts.T
    sizes = products.diagonal() + 1e-30
    normal = products**2 / np.outer(sizes, sizes) + 1e-9 * np.eye(len(parts))
    root = np.linalg.cholesky(normal)
    fitted = nnls(root.T, np.linalg.solve(root, np.ones(len(parts))), maxiter=30 * len(parts))[0]
    errors = np.sqrt(2 / samples * np.linalg.inv(normal).diagonal())
    return ((fitted + CAUTION_SDS * errors) / sizes)[: len(precision)]


def _unshared(bands: Bands, noise: BandNoise, spectra: Floats | None) -> Floats:
    """The share of each channel's supposed noise that the other channels do not predict.

    One channel cannot tell fine texture from noise. But texture is in all of them.
    """
    whole = bands.observed.all(axis=0).reshape(bands.shape)
    usable = sample(np.flatnonzero(np.isfinite(finest_detail(np.where(whole, 0, np.nan)))))
    if len(usable) < PIXELS_PER_CHANNEL * len(bands.values):
        return np.ones(len(bands.values))
    detail = np.array([finest_detail(x.reshape(bands.shape)).ravel()[usable] for x in bands.values])
    inner = slice(None), *(slice(1, -1) if n > 2 else slice(None) for n in bands.shape[1:])
    pixels = np.arange(whole.size).reshape(bands.shape)[inner].ravel()[usable]
    brightness, (gains, zeros) = bands.local[:, pixels], noise.cameras
    variance = 1 / noise.precision(brightness).astype(float)
    # A weight that differed among a pixel's channels would change what they have in common.
    typical = variance.mean(axis=1, keepdims=True)
    local = (variance / typical).mean(axis=0)
    detail = detail / np.sqrt(typical * local)
    covariance = detail @ detail.T / len(usable) + 1e-9 * np.eye(len(detail))
    expected = (np.maximum(gains * (brightness - zeros), 0) / (typical * local)).mean(axis=1) + 1e-9
    precision = np.linalg.inv(covariance)
    # The others predict a channel only as well as their own noise lets them.
    left = 1 / precision.diagonal()
    if spectra is not None:
        whitened, samples = spectra / np.sqrt(typical.T), len(usable) / DETAIL_AREA
        left = np.minimum(left, _beside_texture(precision, whitened, samples))
    return np.minimum(left / expected, 1)


def _floored(camera: NoiseCurve, mean: float, share: float, least: float) -> NoiseCurve:
    """A ``share`` of a camera's variance, which no longer falls to 0 where there is no light."""
    gain = share * camera.gain
    darkest = max(DIMMEST * gain * (mean - camera.zero), least)
    return NoiseCurve(np.array([camera.zero + darkest / gain]), np.array([darkest]), gain)


def _camera(channel: Observation, gain: float | None = None) -> NoiseCurve:
    # With some read noise given, no channel is taken for counts on its own evidence.
    curve = calibrate(channel, PoissonOptions(gain, read_noise=1.0)).curve
    assert curve is not None
    return curve


def band_noise(channels: Sequence[Observation], spectra: Floats | None = None) -> BandNoise:
    noise, ceilings = _cameras(channels, spectra), []
    for own, (gain, zero) in zip(channels, noise.cameras[..., 0].T, strict=True):
        top = ceiling(own)
        # A few values may look clipped by chance, and those of a drawing are plateaus.
        is_many = min(np.count_nonzero(own.source == top), (top - zero) / gain) > LEAST_CLIPPED
        ceilings.append(top if is_many and own.noise_sd != NOISELESS else np.inf)
    return replace(noise, ceilings=np.array(ceilings))


def _cameras(channels: Sequence[Observation], spectra: Floats | None) -> BandNoise:
    """Each channel's camera, from the channel itself and from what it shares with the others."""
    bands, cameras = bands_of(channels), [_camera(own) for own in channels]
    gain = float(np.median([own.gain for own in cameras]))
    for c, own in enumerate(channels):
        if cameras[c].gain < UNSEEN_GAIN * gain:
            cameras[c] = _camera(own, gain)
    means, varied = bands.values.mean(axis=1, dtype=float), bands.varied
    is_whole = bool(np.all(bands.values[bands.observed] % 1 == 0))
    least = max((NOISE_FLOOR * float(np.ptp(bands.values, axis=1).max())) ** 2, is_whole / 12)
    least = least or (NOISE_FLOOR * (np.abs(means).max() or 1)) ** 2

    def noise(shares: Floats) -> BandNoise:
        return BandNoise(
            [_floored(*own, least) for own in zip(cameras, means, shares, strict=True)]
        )

    found = noise(_unshared(bands, noise(np.ones(len(channels))), spectra))
    if not varied.any():
        return found
    if is_whole and bands.values.min() >= 0 and _are_counts(bands, found):
        counter = NoiseCurve.of_camera(1.0, 0.0, 0.0)
        return BandNoise([_floored(counter, own, 1.0, DIMMEST**2) for own in means], True)
    # A constant channel is more likely dead than exact.
    usual = np.median(1 / found.precision(means)[varied], keepdims=True)
    curves = list(found.curves)
    for c in np.flatnonzero(~varied).tolist():
        curves[c] = NoiseCurve(means[c : c + 1], usual, float(np.sqrt(usual[0] / MAX_COUNTS)))
    return BandNoise(curves)


def _are_counts(bands: Bands, noise: BandNoise) -> bool:
    """Whether the variance of most channels is their mean, in dim and in bright parts alike."""
    local = bands.local[:, sample(np.flatnonzero(bands.like.observed))]
    gains, zeros = noise.cameras
    variance, mean = gains * (local - zeros), local.mean(axis=1, keepdims=True)
    for part in (local <= mean, local > mean):
        # A variance below that of rounding cannot be measured.
        ratios = np.sum((variance + 0.25) * part, 1) / (np.sum((local + 0.25) * part, 1) + 1e-9)
        if not COUNT_RATIO[0] < np.median(ratios[bands.varied]) < COUNT_RATIO[1]:
            return False
    return True
