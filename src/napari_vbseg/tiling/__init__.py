"""Any solver on an image of any size."""
