"""The rules that choose a model for unmixing: noise, offsets and spectra."""
