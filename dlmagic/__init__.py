"""Debug PyTorch data loaders from a notebook."""
