"""Rules about the faults of a distributed job that no single rank can see."""
