"""Unmixing: the sources that several channels show together."""
