"""The parts of the mutation benchmark. `catalogue.pair(id)` gives one pair for debugging."""
