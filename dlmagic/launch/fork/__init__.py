"""The fork launch: the cell runs in a copy of the kernel."""
