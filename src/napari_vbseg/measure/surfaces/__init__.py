"""The surface of a part, and the thickness of its walls."""
