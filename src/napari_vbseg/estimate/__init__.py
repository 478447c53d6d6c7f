"""Rules that choose a model for an image: noise, PSF, first labels, class count and priors."""
