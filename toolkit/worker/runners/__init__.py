"""One runner for each runtime. `eager` is what those with PyTorch's API share."""
