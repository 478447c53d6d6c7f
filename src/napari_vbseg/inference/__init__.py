"""Posteriors under a fixed model: mean field, Gibbs sampling, ADMM and Laplace approximations."""
