"""Spots: points of light on any background."""
