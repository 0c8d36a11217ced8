"""All that reading a line needs. A logged model carries this folder, so it imports no samerun."""
