"""The `flops` recipe: our count of one model, with other counters' figures beside it."""
