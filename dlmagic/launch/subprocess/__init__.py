"""What the fork and fresh launches share: the life of a subprocess that runs a cell."""
