"""The three families of mutation operators."""
