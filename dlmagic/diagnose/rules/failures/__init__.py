"""Rules about errors, dead processes and hangs."""
