"""Panel, HTML and text from a record. Analyses nothing."""
