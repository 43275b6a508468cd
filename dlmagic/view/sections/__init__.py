"""One module for each part of the report: what it says, and the nodes that show it."""
