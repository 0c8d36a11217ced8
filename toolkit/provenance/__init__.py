"""What a run needs in order to be run again: its source, inputs, packages and machine."""
