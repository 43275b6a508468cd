"""Rules about wrong data: what samples hold, and which of them arrive in what order."""
