"""Listens to the watched processes, measures them from outside, builds the record, and ends the run."""
