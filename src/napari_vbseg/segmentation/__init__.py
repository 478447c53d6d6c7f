"""Joint restoration and segmentation with Gauss-Markov-Potts priors."""
