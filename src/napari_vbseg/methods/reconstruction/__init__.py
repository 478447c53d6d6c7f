"""Reconstruction and segmentation from X-ray projections."""
