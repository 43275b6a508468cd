"""%dltune: measure a loader under several settings, within a budget."""
