"""What was seen in a run, as plain data. Imports the standard library only."""
