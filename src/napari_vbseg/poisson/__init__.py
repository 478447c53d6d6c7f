"""Denoising of photon counts by integrated nested Laplace approximation (INLA)."""
