"""--verify: rerun a cell with one thing changed, and see whether its finding goes away."""
