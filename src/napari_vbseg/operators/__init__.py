"""Linear operators (blur, whitening, differences, interpolation) and point spread functions."""
