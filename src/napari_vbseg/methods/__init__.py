"""The solvers, on one frame in memory, behind the one interface in `solver`."""
