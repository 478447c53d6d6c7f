"""Each class's share of each voxel, with the local levels, blur and thin features that it needs."""
