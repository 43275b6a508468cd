"""What a cell can reach of the kernel's objects, and whether a subprocess could use them."""
