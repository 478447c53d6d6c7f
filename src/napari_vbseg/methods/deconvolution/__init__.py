"""Deconvolution, with a known or an estimated PSF."""
