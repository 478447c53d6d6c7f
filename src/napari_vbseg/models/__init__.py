"""The probability models: observation, noise and priors. Nothing here fits them."""
