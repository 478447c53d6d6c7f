"""Limits for a part and its regions, and the verdict on them."""
