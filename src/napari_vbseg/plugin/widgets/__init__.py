"""The dock widgets. The `with_` modules hold their base classes: job, layer and solver."""
