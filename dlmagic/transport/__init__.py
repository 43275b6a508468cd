"""Carries events and output from a watched process to the supervisor, on POSIX and on Windows."""
