"""A runner for any framework with PyTorch's API."""
