"""What a sinogram says of its scanner: the noise, the axis, the gains and the beam."""
