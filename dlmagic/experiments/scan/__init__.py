"""%dlscan: try every sample once, in workers that are restarted when a sample kills them."""
