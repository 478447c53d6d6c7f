"""What a deconvolution returns."""

from dataclasses import dataclass

from ...models.options import DeconvolveOptions, MyopicOptions
from ..result import DeblurredResult


@dataclass(frozen=True, kw_only=True)
class Deconvolution(DeblurredResult):
    """A restored image, with the fields of `Result` and `DeblurredResult`.

    ``identified_axes`` has an entry for each axis of the image. It is false if the PSF had to be
    estimated, and the image does not determine its width along that axis. All are false for an
    irregular PSF, such as camera shake, whose fine detail is uncertain.
    """

    options: DeconvolveOptions
    identified_axes: tuple[bool, ...]

    @property
    def psf_identified(self) -> bool:
        """Whether the PSF was given, or the image determines it along every axis."""
        return all(self.identified_axes)

    @property
    def psf_is_given(self) -> bool:
        return not isinstance(self.options, MyopicOptions)
