"""Joint restoration and segmentation."""
