"""What a deconvolution returns."""

from dataclasses import dataclass

from ...models.options import DeconvolveOptions, MyopicOptions
from ..result import DeblurredResult


@dataclass(frozen=True, kw_only=True)
class Deconvolution(DeblurredResult):
    """A restored image, with the fields of `Result` and `DeblurredResult`.

    ``psf_identified`` is false if the PSF had to be estimated and the image does not determine it.
    """

    options: DeconvolveOptions
    psf_identified: bool

    @property
    def psf_is_given(self) -> bool:
        return not isinstance(self.options, MyopicOptions)
