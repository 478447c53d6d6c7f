"""Deconvolution with a known PSF, and with one that is estimated from the image."""
