"""The inspection report."""
