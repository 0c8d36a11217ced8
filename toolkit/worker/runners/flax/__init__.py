"""Flax models, in NNX or Linen. The host sees them in PyTorch's names and layouts."""
