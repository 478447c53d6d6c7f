"""What can be read off a segmentation."""
