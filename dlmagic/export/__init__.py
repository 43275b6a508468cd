"""%dlexport: the last run as a file to share."""
