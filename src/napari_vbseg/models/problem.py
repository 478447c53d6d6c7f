"""The inverse problem g = H f + ε (equation 1).

Correlated noise is whitened here, by filtering both the data and the operator, so every solver
sees independent noise.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ..backend import Device, cached_property, device_named, on_host, pixelwise
from ..core.arrays import Booleans, Floats, Shape
from ..core.statistics import total
from ..operators.convolution import Circulant, Convolution, Whitened, Whitening
from ..operators.grid import Grid
from ..operators.linear import Gram, LinearOperator
from ..operators.varying_blur import VaryingBlur, blur_of
from ..operators.varying_psf import Psf
from .noise import NoiseModel
from .observation import Observation


@dataclass(frozen=True)
class Problem:
    """An observation, the ``instrument`` that it was made through, and its ``noise``.

    ``precision`` is each datum's noise precision relative to the others, or None if they are equal.
    The fields of the `gram` lie on the device, and all others on the host.
    """

    observation: Observation
    instrument: LinearOperator
    noise: NoiseModel = field(default_factory=NoiseModel)
    precision: Floats | None = None
    device_name: str = "cpu"

    @classmethod
    def of(
        cls, observation: Observation, psf: Psf, grain: float = 0.0, extent: Shape | None = None
    ) -> "Problem":
        """Channels share a grid if they are given their PSFs' `common_extent`."""
        blur = blur_of(psf, observation.values.shape, observation.places, extent)
        return cls(observation, blur, NoiseModel(grain=grain))

    def on(self, device_name: str) -> "Problem":
        """The same problem, to be solved on that device."""
        is_same = device_named(device_name) is self.device
        return self if is_same else replace(self, device_name=device_name)

    @property
    def device(self) -> Device:
        return device_named(self.device_name)

    def _keeping(self, other: "Problem", *names: str) -> "Problem":
        """With what the ``other`` has computed under these ``names``, since it still holds."""
        vars(self).update({name: vars(other)[name] for name in names if name in vars(other)})
        return self

    def with_psf(self, psf: Floats) -> "Problem":
        kept = "whitening", "data", "weight", "count", "log_jacobian", "model_error_misfit"
        problem = replace(self, instrument=Convolution(self.grid, psf))
        # They are computed here, so that the problems of many PSFs share them.
        vars(problem).update({name: getattr(self, name) for name in kept})
        return problem

    def with_noise(self, noise: NoiseModel, precision: Floats | None) -> "Problem":
        new = replace(self, noise=noise, precision=precision)._keeping(self, "support", "count")
        is_as_even = precision is self.precision
        if noise.spectrum is self.noise.spectrum or not (new.whitening or self.whitening):
            new._keeping(self, "whitening", "operator", "whitened_blur", "data")
            new._keeping(self, *("gram", "most_evidence") * is_as_even)
        return new._keeping(self, "weight") if is_as_even else new

    def under(self, noise: NoiseModel, image: Floats) -> "Problem":
        """The problem with this noise, whose level follows the brightness of an ``image``."""
        precision = None if noise.curve is None else noise.curve.precision(self.predicted(image))
        return self.with_noise(noise, precision)

    @property
    def grid(self) -> Grid:
        """That of the unknown f."""
        return self.instrument.domain

    @property
    def data_grid(self) -> Grid:
        return self.instrument.codomain

    @property
    def blur(self) -> Convolution:
        """The instrument, for the rules that hold only for a blur. Of a varying one, its mean."""
        if isinstance(self.instrument, VaryingBlur):
            return self.instrument.mean
        assert isinstance(self.instrument, Convolution)
        return self.instrument

    @cached_property
    def whitening(self) -> Whitening | None:
        """None if the noise is white already."""
        spectrum = self.noise.spectrum
        response = None if spectrum is None else spectrum.whitening(self.data_grid.shape)
        return None if response is None else Whitening(self.data_grid, response)

    @cached_property
    def operator(self) -> LinearOperator:
        """H, whitened."""
        if self.whitening is not None and isinstance(self.instrument, VaryingBlur):
            return replace(self.instrument, whitening=self.whitening)
        return self.instrument if self.whitening is None else self.whitened_blur

    @cached_property
    def whitened_blur(self) -> Circulant:
        """The same, for the solvers that work with its spectrum."""
        whitening = self.whitening
        return self.blur if whitening is None else Whitened(self.grid, self.blur, whitening)

    def locally(self, field_under: Callable[[Circulant], Floats]) -> Floats:
        """A field that a rule for one whitened blur gives, with the blur that each pixel has."""
        if isinstance(self.operator, VaryingBlur):
            return self.operator.blended(field_under)
        return field_under(self.whitened_blur)

    def whitened(self, values: Floats) -> Floats:
        """Values with the observation's shape, whitened and on the data's grid."""
        data = self.data_grid.extend(values)
        return data if self.whitening is None else self.whitening.forward(data)

    @cached_property
    def data(self) -> Floats:
        """g, whitened."""
        return self.whitened(self.observation.values)

    @cached_property
    def weight(self) -> Floats:
        """W: the relative precision, and 0 where nothing was observed."""
        observed = self.observation.observed
        return self.data_grid.pad(observed if self.precision is None else observed * self.precision)

    @cached_property
    def gram(self) -> Gram:
        return self.operator.gram(self.device.put(self.weight))

    @cached_property
    def most_evidence(self) -> float:
        """The largest entry of the Gram matrix's diagonal."""
        return float(self.gram.diagonal.max())

    @cached_property
    def support(self) -> Booleans:
        """The pixels of f that are observed."""
        return on_host(self.gram.support)

    @cached_property
    def count(self) -> int:
        """The number of data that carry noise."""
        return max(int(np.count_nonzero(self.observation.noisy)), 1)

    def _mean_gain(self, exponent: int) -> float:
        whitening = self.whitening
        return self.data_grid.spectral_mean(whitening.response**exponent) if whitening else 1.0

    @cached_property
    def log_jacobian(self) -> float:
        """What whitening and weighting add to the log density of the data."""
        jacobian = 0.0
        if self.whitening is not None:
            jacobian += self.count * self.data_grid.spectral_mean(np.log(self.whitening.response))
        if self.precision is not None:
            logs = pixelwise(np.log, self.precision)
            jacobian += total(logs, self.observation.noisy) / 2
        return jacobian

    @cached_property
    def whitened_model_error(self) -> float:
        return self.noise.model_error_variance * self._mean_gain(2)

    @cached_property
    def model_error_misfit(self) -> float:
        """δ² Σ W, which the model error adds to the weighted sum of squared residuals."""
        if self.precision is None:
            return self.whitened_model_error * self.count
        return self.whitened_model_error * total(self.precision, self.observation.noisy)

    def noise_sd(self, precision: float) -> float:
        """The noise's RMS in the image, when the whitened, weighted data have this precision."""
        variance = 1 / precision * self._mean_gain(-2)
        if self.precision is not None:
            variance *= total(1 / self.precision, self.observation.noisy) / self.count
        variance -= self.noise.model_error_variance
        return float(np.sqrt(max(variance, self.observation.noise_sd**2 / 4)))

    def predicted(self, image: Floats) -> Floats:
        """What the instrument makes of an ``image``, with the observation's shape."""
        return on_host(self.instrument.forward(self.device.put(image)))[self.data_grid.interior]

    def residual(self, image: Floats) -> Floats:
        """The observation less the prediction, neither whitened."""
        return pixelwise(np.subtract, self.observation.values, self.predicted(image))

    def residual_in_units(self, image: Floats) -> Floats:
        """The residual in the user's units and shape; 0 where nothing was observed."""
        observation = self.observation
        residual = self.residual(image) * observation.observed
        return observation.shaped(residual * np.float32(observation.scale))
