"""Pickling what a notebook has made, for a process that never ran the notebook."""
