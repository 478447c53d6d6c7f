"""Recipes, time points and channels, and runs over many files."""
