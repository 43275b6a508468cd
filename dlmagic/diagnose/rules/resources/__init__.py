"""Rules about open files, memory and time."""
