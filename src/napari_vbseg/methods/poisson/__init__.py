"""Denoising of photon counts."""
