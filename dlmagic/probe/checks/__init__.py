"""One file for each check. A check gathers facts, and leaves judging them to the rules."""
