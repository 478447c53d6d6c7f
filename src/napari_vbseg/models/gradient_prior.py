"""The priors of deconvolution, on an image's first and second differences (equation 15)."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class ImagePrior:
    """exp(−θ Σ t^(p/2)), where t is a pixel's squared ``first`` and ``second`` differences.

    Attributes
    ----------
    exponent
        p: 2 is Gaussian, 1 total variation, and towards 0 edges cost ever less.
    variance_weight
        The share of the differences' posterior variance that is counted in t.
    prior_factor
        How many times stronger the prior is made than the evidence asks.
    pace
        The share of each change of its weight that is made. Second differences alone would swing
        to and fro with the image.
    peaks
        The weight in t of a pixel's squared height above the background round it.
    is_smooth
        Whether the image has no edges. Its slopes then go on through the margin, and the one jump,
        where opposite margins meet, is left out when the prior's scale is learnt.
    """

    first: float
    second: float
    exponent: float = 2.0
    variance_weight: float = 1.0
    prior_factor: float = 1.0
    pace: float = 1.0
    peaks: float = 0.0
    is_smooth: bool = False


# The edge prior was chosen on the tuning pictures of benchmarks/deconvolution.py. Second
# differences keep slopes from turning into stairs.
PRIORS = {
    "edges": ImagePrior(
        first=1, second=0.35, exponent=0.35, variance_weight=0.55, prior_factor=1.5
    ),
    "first-differences": ImagePrior(first=1, second=0),
    "second-differences": ImagePrior(first=0, second=1, pace=0.2),
}


# What "edges" becomes for an image of spots: the higher a spot, the more freely it may curve.
SPOTS = ImagePrior(
    first=1, second=3, exponent=0.35, variance_weight=0.45, prior_factor=12, peaks=27
)
# And for an image of smooth slopes, which second differences alone leave free.
SLOPES = replace(PRIORS["edges"], first=0, pace=0.7, is_smooth=True)
# A source in unmixing may hold edges, threads and spots at once, and is 0 in much of the image.
SOURCES = ImagePrior(
    first=1, second=2, exponent=0.15, variance_weight=0.65, prior_factor=2.2, peaks=1
)
