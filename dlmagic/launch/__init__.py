"""Choosing where the user's code runs, and starting it there."""
