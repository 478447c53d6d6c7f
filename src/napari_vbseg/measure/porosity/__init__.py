"""The porosity of a part, its interval and its report."""
