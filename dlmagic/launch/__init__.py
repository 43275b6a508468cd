"""Starting a cell, listening to its probes, measuring it from outside, and ending it."""
