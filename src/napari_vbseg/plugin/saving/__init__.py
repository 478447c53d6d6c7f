"""Saving all the work in a viewer, and opening it again."""
