"""One renderer for each output. A renderer takes nodes, and knows nothing of the record."""
