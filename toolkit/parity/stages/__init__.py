"""The stages of a comparison other than the float64 test. Each returns a `Finding`."""
