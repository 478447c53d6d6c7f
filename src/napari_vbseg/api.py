"""The solvers as one call each, on an image of any size, and as generators of steps."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .backend import with_one_blas_thread
from .core.saving import PathLike
from .core.steps import Step, finish
from .core.validation import InputError, check_image_shape, split_channels
from .estimate.known_classes import Levels
from .files.lazy import sliceable
from .files.spectra import parse_spectra, read_spectra
from .methods.deconvolution.result import Deconvolution
from .methods.poisson.result import PoissonDenoising
from .methods.reconstruction.result import Reconstruction
from .methods.registry import SOLVERS, solver_for
from .methods.result import Channel
from .methods.segmentation.channels import ColourSegmentation
from .methods.segmentation.result import Segmentation
from .methods.segmentation.solver import rerun_steps
from .methods.solver import Data, Results, Solver
from .methods.unmixing.result import Unmixing
from .methods.unmixing.solver import MAX_BANDS
from .models.geometry import Geometry
from .models.options import (
    DeconvolutionMethod,
    DeconvolutionPrior,
    DeconvolveOptions,
    DeviceName,
    Integration,
    Model,
    MyopicOptions,
    Options,
    PoissonOptions,
    PoissonPrior,
    Preset,
    ReconstructOptions,
    SegmentationMethod,
    SegmentOptions,
    UnmixOptions,
)
from .operators.psf import Widths
from .operators.varying_psf import VaryingPsf
from .tiling.driver import TiledRun
from .tiling.stores import Destination


def solver_steps(
    solver: Solver[Any, Any],
    data: Data,
    tile_shape: Sequence[int] | None = None,
    destination: Destination | None = None,
) -> Iterator[Step[Results]]:
    """Straight to the solver if the image suits that, and otherwise in tiles."""
    check_image_shape(data.shape)
    destination = destination or Destination()
    if tile_shape is None and not destination.always and solver.is_whole(data):
        return with_one_blas_thread(solver.steps(data))
    return with_one_blas_thread(iter(TiledRun(solver, data, tile_shape, destination)))


def _solved(options: Options, data: Data, tile_shape: Any, store: PathLike | None) -> Results:
    destination = None if store is None else Destination(Path(store).absolute(), always=True)
    return finish(solver_steps(solver_for(options), data, tile_shape, destination))


def segment(
    image: ArrayLike,
    psf: ArrayLike | VaryingPsf | None = None,
    *,
    n_classes: int | None = SegmentOptions.n_classes,
    model: Model = SegmentOptions.model,
    method: SegmentationMethod = SegmentOptions.method,
    channel_axis: int | None = None,
    spacing: Widths | None = None,
    mask: ArrayLike | None = None,
    scribbles: ArrayLike | None = None,
    levels: Levels | Sequence[Levels] | None = None,
    names: Sequence[str] = SegmentOptions.names,
    merge: Sequence[Sequence[int]] = SegmentOptions.merge,
    psf_spacing: Widths | None = None,
    by_plane: bool = False,
    potts: float | None = SegmentOptions.potts,
    shading: bool = SegmentOptions.shading,
    max_iterations: int = SegmentOptions.max_iterations,
    tolerance: float = SegmentOptions.tolerance,
    sweeps: int = SegmentOptions.sweeps,
    seed: int = SegmentOptions.seed,
    tile_shape: Sequence[int] | None = None,
    store: PathLike | None = None,
    device: DeviceName = SegmentOptions.device,
) -> Segmentation:
    """Restore a blurred, noisy image and split it into materials, in one estimate.

    Parameters
    ----------
    image
        2-D or 3-D, of any real type, in any units. NaN pixels are filled in.
    psf
        The blur, with its centre at ``shape // 2``, or a `VaryingPsf`. None estimates it.
    n_classes
        The number of materials, background included. None chooses it. Materials that the
        image does not have are left empty.
    model
        "mgp" (Potts labels), "mgmp" (also Gauss-Markov pixels within a class), or their
        counterparts with independent labels, "msg" and "msgm". "auto" compares the four.
    method
        "vb", variational Bayes, or "gibbs", a much slower sampler of the same model.
    channel_axis
        The axis of the colours or channels, such as -1 for RGB. They then share their labels, and
        the result is a `ColourSegmentation`. Every other argument is without that axis.
    spacing, psf_spacing
        The voxel size of the image and, if it differs, of the PSF.
    mask
        Only pixels where this is true are used and labelled.
    scribbles
        The image's shape: a class's number where it is known, else 0. Strokes fix their own
        pixels, and teach the classes wherever their grey value sets them apart. See `revise`.
    levels
        Each class's grey value in an earlier image (its ``class_levels``). Classes then keep their
        numbers, even if this image lacks some.
    names
        A name for each class.
    merge
        Groups of classes, each reported under its lowest number; the other numbers stay empty.
    by_plane
        Treat the planes of a stack as separate images. A 2-D PSF implies it.
    potts
        The energy of a pixel whose neighbours are all of another class. None fits it.
    shading
        Let each class's level drift smoothly, as far as the image shows that it does.
    max_iterations, tolerance
        Stop when an iteration gains less free energy than ``tolerance`` nats a pixel.
    sweeps, seed
        The length and the random seed of a Gibbs run.
    tile_shape
        Solve tiles of this shape, with one model for all. A large image is tiled in any case.
    store
        A folder for the tiles' results, as OME-Zarr. The result's arrays are then lazy, and a run
        that was stopped resumes. Results that cannot be held in memory go to the user's cache.
    device
        "cpu", or "cuda" for an NVIDIA GPU, which needs the ``cuda`` extra. "auto" is the CPU, as
        the GPU's code has been tested only in a simulator.

    Returns
    -------
    Segmentation

    Raises
    ------
    InputError
        With a sentence that names what is wrong with the input.

    References
    ----------
    Ayasso and Mohammad-Djafari, "Variational Bayes with Gauss-Markov-Potts prior models for joint
    image restoration and segmentation", VISAPP 2008.
    """
    options = SegmentOptions(
        n_classes,
        model,
        method,
        potts,
        shading,
        max_iterations,
        tolerance,
        sweeps,
        seed,
        names,
        merge,
        device=device,
    )
    images = [image] if channel_axis is None else split_channels(sliceable(image), channel_axis)
    each: Any = [levels] * len(images) if channel_axis is None or levels is None else levels
    if not isinstance(each, list | tuple | np.ndarray) or len(each) != len(images):
        raise InputError(f"levels needs an entry for each of the {len(images)} channels.")
    channels = [Channel(psf, psf_spacing, own) for own in each]
    data = Data(images, channels, spacing, mask, scribbles, by_plane)
    results = _solved(options, data, tile_shape, store)
    return results[0] if channel_axis is None else ColourSegmentation.of(results, channel_axis)


def _refitted(saved: Segmentation, options: SegmentOptions, scribbles: Any) -> Results:
    """From the input that a result holds, for want of its solver's state."""
    each, setup = saved.channels or (saved,), saved.setup
    images = [own.source for own in each]
    channels = [Channel(own.setup.psf, own.setup.psf_spacing, own.setup.levels) for own in each]
    data = Data(images, channels, setup.spacing, saved.labels > 0, scribbles, setup.by_plane)
    return _solved(options, data, setup.tile_shape, None)


def revise(
    segmentation: Segmentation,
    scribbles: ArrayLike | None = None,
    *,
    names: Sequence[str] | None = None,
    merge: Sequence[Sequence[int]] | None = None,
) -> Segmentation:
    """What `segment` would give with these arguments, in a fraction of its time.

    ``scribbles`` replace any earlier ones, so erasing a stroke undoes what it taught. ``names``
    and ``merge`` stay as they were unless given. A result that was made in tiles, or whose classes
    are colours, is computed anew, which takes the whole time. So is a reconstruction's ``source``.
    """
    options, checkpoint = segmentation.options, segmentation.checkpoint
    if isinstance(segmentation, Reconstruction):
        options = SegmentOptions(len(segmentation.class_means))
    if not segmentation.complete:
        raise InputError("This run was stopped before its last tile. Finish it first.")
    if checkpoint is None and segmentation.shares_labels and not segmentation.channels:
        raise InputError(
            "This result cannot be revised without the other channels that share its labels. "
            "Pass the scribbles to `segment_channels` instead."
        )
    options = replace(
        options,
        names=options.names if names is None else names,
        merge=options.merge if merge is None else merge,
        device=SegmentOptions.device,
    )
    if checkpoint is None:
        results = _refitted(segmentation, options, scribbles)
    else:
        results = finish(rerun_steps(checkpoint, options, scribbles))
    if segmentation.channel_axis is not None:
        return ColourSegmentation.of(results, segmentation.channel_axis)
    return results[0]


def segment_channels(
    images: Sequence[ArrayLike],
    psfs: Sequence[ArrayLike | VaryingPsf | None] | None = None,
    *,
    spacing: Widths | None = None,
    mask: ArrayLike | None = None,
    scribbles: ArrayLike | None = None,
    levels: Sequence[Levels] | None = None,
    psf_spacings: Sequence[Widths | None] | None = None,
    by_plane: bool = False,
    tile_shape: Sequence[int] | None = None,
    store: PathLike | None = None,
    **options: Any,
) -> tuple[Segmentation, ...]:
    """Segment several channels of one scene together, as in colour or dual-energy images.

    ``images``, and ``psfs``, ``psf_spacings`` and ``levels`` if given, have one entry for each
    channel. The other keywords are as for `segment`. It returns a `Segmentation` for each
    channel; all have the same labels, which run from dark to bright in the channels' sum.
    """
    if len(images) < 2:
        raise InputError("segment_channels needs two channels or more. For one, use segment.")
    given = {"psfs": psfs, "psf_spacings": psf_spacings, "levels": levels}
    for name, values in given.items():
        if values is not None and len(values) != len(images):
            raise InputError(
                f"There are {len(images)} channels, but {name} has {len(values)} entries."
            )
    columns: Any = ([None] * len(images) if own is None else own for own in given.values())
    data = Data(images, list(map(Channel, *columns)), spacing, mask, scribbles, by_plane)
    return _solved(SegmentOptions(**options), data, tile_shape, store)


def deconvolve(
    image: ArrayLike,
    psf: ArrayLike | VaryingPsf,
    *,
    prior: DeconvolutionPrior = DeconvolveOptions.prior,
    method: DeconvolutionMethod = DeconvolveOptions.method,
    spacing: Widths | None = None,
    mask: ArrayLike | None = None,
    psf_spacing: Widths | None = None,
    by_plane: bool = False,
    adaptive_noise: bool = DeconvolveOptions.adaptive_noise,
    floor: bool = DeconvolveOptions.floor,
    max_iterations: int = DeconvolveOptions.max_iterations,
    tolerance: float = DeconvolveOptions.tolerance,
    tile_shape: Sequence[int] | None = None,
    store: PathLike | None = None,
    device: DeviceName = DeconvolveOptions.device,
) -> Deconvolution:
    """Undo a known blur, with no weight or iteration count to choose.

    Parameters
    ----------
    image, psf, spacing, mask, psf_spacing, by_plane, tile_shape, store, device
        As for `segment`.
    prior
        "edges", a generalised Gaussian that keeps edges and spots, followed by a mixture of the
        image's own patches; or the paper's Gauss-Markov fields of "first-differences" or
        "second-differences".
    method
        How the noise and the prior's weight are learnt: "vb", "em", or "jmap", which ignores the
        image's uncertainty and so tends to no smoothing or to far too much.
    adaptive_noise
        Let the noise be correlated, grow with the signal, and hold outliers.
    floor
        Keep the result from falling below the background, or below 0 if the image does not.
    max_iterations, tolerance
        Stop when an iteration changes the image by less than ``tolerance`` of its deviation.

    Returns
    -------
    Deconvolution

    References
    ----------
    Mohammad-Djafari, "Approche variationnelle pour le calcul bayésien dans les problèmes inverses
    en imagerie", sections 3 and 4.
    """
    options = DeconvolveOptions(
        prior, method, adaptive_noise, floor, max_iterations, tolerance, device=device
    )
    data = Data([image], [Channel(psf, psf_spacing)], spacing, mask, by_plane=by_plane)
    return _solved(options, data, tile_shape, store)[0]


def deconvolve_myopic(
    image: ArrayLike,
    psf: ArrayLike | None = None,
    *,
    preset: Preset = MyopicOptions.preset,
    prior: DeconvolutionPrior = MyopicOptions.prior,
    method: DeconvolutionMethod = MyopicOptions.method,
    spacing: Widths | None = None,
    mask: ArrayLike | None = None,
    psf_spacing: Widths | None = None,
    by_plane: bool = False,
    adaptive_noise: bool = MyopicOptions.adaptive_noise,
    floor: bool = MyopicOptions.floor,
    max_iterations: int = MyopicOptions.max_iterations,
    tolerance: float = MyopicOptions.tolerance,
    tile_shape: Sequence[int] | None = None,
    store: PathLike | None = None,
    device: DeviceName = MyopicOptions.device,
) -> Deconvolution:
    """Estimate the blur from the image, and undo it.

    The result's ``psf`` is non-negative and sums to 1, centred as the guess is. If the image cannot
    tell its blur, it is the guess or a mild blur, and ``psf_identified`` is false. That is also
    false if the estimate is used but is uncertain along an axis, which ``identified_axes`` shows,
    and for an irregular blur such as camera shake, whose fine detail is always uncertain.

    Parameters
    ----------
    psf
        A first guess, if there is one. A 3-D one from `optical_psf` is refitted in its aperture
        and its spherical aberration.
    preset
        How the PSF is sought: "edges", or "paper" for the published model, whose PSF may be
        negative in places and stays on the side of the truth where it started.

    Other arguments are those of `deconvolve`, and apply to the final restoration.
    """
    options = MyopicOptions(
        prior, method, adaptive_noise, floor, max_iterations, tolerance, preset, device=device
    )
    data = Data([image], [Channel(psf, psf_spacing)], spacing, mask, by_plane=by_plane)
    return _solved(options, data, tile_shape, store)[0]


def denoise_poisson(
    image: ArrayLike,
    *,
    gain: float | None = PoissonOptions.gain,
    offset: float | None = PoissonOptions.offset,
    read_noise: float | None = PoissonOptions.read_noise,
    prior: PoissonPrior = PoissonOptions.prior,
    integration: Integration = PoissonOptions.integration,
    spacing: Widths | None = None,
    mask: ArrayLike | None = None,
    by_plane: bool = False,
    tile_shape: Sequence[int] | None = None,
    store: PathLike | None = None,
    device: DeviceName = PoissonOptions.device,
) -> PoissonDenoising:
    """Denoise an image of few photons, and say how sure each pixel is.

    Parameters
    ----------
    image, spacing, mask, by_plane, tile_shape, store, device
        As for `segment`. The image may hold counts or a camera's values.
    gain, offset
        The image's units for one photon, and for none. Each is estimated unless given.
    read_noise
        The standard deviation with no light, in the image's units. It is needed only with a given
        offset: an estimated one allows for it.
    prior
        "edges", a latent field whose links give way at edges, blended with a mixture of patches
        that is learnt from the image; or "icar", the paper's even field alone.
    integration
        Over the hyperparameters: at their "mode", by a central composite design ("ccd"), or on a
        "grid". Above about 50 x 50 pixels it makes no visible difference.

    Returns
    -------
    PoissonDenoising

    References
    ----------
    Kawashima and Shouno, "Fast Bayesian Restoration of Poisson Corrupted Images with INLA",
    arXiv:1904.01357.
    """
    options = PoissonOptions(gain, offset, read_noise, prior, integration, device=device)
    data = Data([image], [Channel()], spacing, mask, by_plane=by_plane)
    return _solved(options, data, tile_shape, store)[0]


def unmix(
    image: ArrayLike,
    spectra: ArrayLike | PathLike | None = None,
    *,
    n_sources: int | None = UnmixOptions.n_sources,
    channel_axis: int = 0,
    names: Sequence[str] = UnmixOptions.names,
    offset: float | Sequence[float] | None = UnmixOptions.offset,
    spacing: Widths | None = None,
    mask: ArrayLike | None = None,
    by_plane: bool = False,
    max_iterations: int = UnmixOptions.max_iterations,
    tolerance: float = UnmixOptions.tolerance,
    tile_shape: Sequence[int] | None = None,
    store: PathLike | None = None,
    device: DeviceName = UnmixOptions.device,
) -> Unmixing:
    """Separate dyes or materials that show in each other's channels.

    Parameters
    ----------
    image
        2-D or 3-D, with a further axis of channels.
    spectra
        (sources, channels), a DataFrame or the path of a CSV file: how much of each source each
        channel shows. None finds them, which needs some places where each source is nearly alone.
    n_sources
        How many spectra to find. None chooses it.
    channel_axis
        The axis of the channels. Every other argument is without it.
    names
        A name for each source. A file's names are used by default.
    offset
        The value with no light, for all channels or for each. None estimates it.
    max_iterations, tolerance
        Stop when an iteration changes each source by less than ``tolerance`` of its deviation.
    spacing, mask, by_plane, tile_shape, store, device
        As for `segment`, but there is no GPU path.

    Returns
    -------
    Unmixing
        Its ``image`` and ``variance`` are (sources, ...), whatever the ``channel_axis``.

    References
    ----------
    Mohammad-Djafari, "Approche variationnelle pour le calcul bayésien dans les problèmes inverses
    en imagerie".
    """
    images = split_channels(sliceable(image), channel_axis, MAX_BANDS)
    given: Any = spectra
    found: Sequence[str] = ()
    if isinstance(spectra, str | os.PathLike):
        given, found = read_spectra(spectra, len(images))
    elif hasattr(given, "to_csv"):
        # As an array, a square table with a column for each dye would be read by its rows.
        given, found = parse_spectra(given.to_csv(), len(images))
    options = UnmixOptions(
        given, n_sources, names or found, offset, max_iterations, tolerance, device=device
    )
    data = Data(images, [Channel()] * len(images), spacing, mask, by_plane=by_plane)
    return replace(_solved(options, data, tile_shape, store)[0], channel_axis=channel_axis)


def reconstruct(
    sinogram: ArrayLike,
    geometry: Geometry,
    *,
    shape: Sequence[int] | None = ReconstructOptions.slice_shape,
    spacing: Widths | None = None,
    n_classes: int | None = ReconstructOptions.n_classes,
    flats: ArrayLike | None = None,
    darks: ArrayLike | None = None,
    by_plane: bool = False,
    levels: Levels | None = None,
    rings: bool = ReconstructOptions.rings,
    hardening: bool = ReconstructOptions.hardening,
    max_iterations: int = ReconstructOptions.max_iterations,
    tolerance: float = ReconstructOptions.tolerance,
) -> Reconstruction:
    """Reconstruct a CT scan and split it into materials. A few dozen views may be enough.

    Parameters
    ----------
    sinogram
        (views, columns) or (views, rows, columns). It holds line integrals, or raw counts if
        ``flats`` are given. NaN marks rays that were not measured.
    geometry
        A `ParallelBeam` or a `FanBeam`. Each row of the detector gives one slice.
    shape
        The height and width of a slice. By default it is as wide as the detector sees.
    spacing
        The voxel size of the result, in the unit of the geometry's lengths. By default it is the
        distance between rays at the axis.
    n_classes, levels
        As for `segment`. Air is one of the classes.
    flats, darks
        What the detector reads with the beam on and no object, and with the beam off: several
        frames, one frame, or one number.
    by_plane
        Do not let neighbouring slices help each other.
    rings, hardening
        Fit the gain of each detector pixel, and the hardening of the beam.
    max_iterations, tolerance
        Stop when an iteration changes the image by less than ``tolerance`` of its size.

    Returns
    -------
    Reconstruction
        A `Segmentation`, whose image is the attenuation for a unit of length.
    """
    options = ReconstructOptions(
        geometry, shape, n_classes, flats, darks, rings, hardening, max_iterations, tolerance
    )
    data = Data([sinogram], [Channel(levels=levels)], spacing, by_plane=by_plane)
    return finish(with_one_blas_thread(solver_for(options).steps(data)))[0]


def _steps(
    kind: str, image: Any, psf: Any, options: Any, given: dict[str, Any]
) -> Iterator[Step[Any]]:
    channel = Channel(psf, given.pop("psf_spacing", None), given.pop("levels", None))
    steps = SOLVERS[kind](options).steps(Data([image], [channel], **given))
    return (step.then(itemgetter(0)) for step in with_one_blas_thread(steps))


def segment_steps(
    image: ArrayLike, psf: ArrayLike | None, options: SegmentOptions, **given: Any
) -> Iterator[Step[Segmentation]]:
    """`segment`, step by step and in one piece.

    ``given`` are its spacing, mask, scribbles, levels, psf_spacing and by_plane.
    """
    return _steps("segment", image, psf, options, given)


def deconvolve_steps(
    image: ArrayLike, psf: ArrayLike | None, options: DeconvolveOptions, **given: Any
) -> Iterator[Step[Deconvolution]]:
    """`deconvolve`, step by step. ``given`` are its spacing, mask, psf_spacing and by_plane."""
    return _steps("deconvolve", image, psf, options, given)


def myopic_steps(
    image: ArrayLike, psf: ArrayLike | None, options: MyopicOptions, **given: Any
) -> Iterator[Step[Deconvolution]]:
    """`deconvolve_myopic`, step by step; see `deconvolve_steps`."""
    return _steps("myopic", image, psf, options, given)


def poisson_steps(
    image: ArrayLike, options: PoissonOptions, **given: Any
) -> Iterator[Step[PoissonDenoising]]:
    """`denoise_poisson`, step by step. ``given`` are its spacing, mask and by_plane."""
    return _steps("denoise", image, None, options, given)
