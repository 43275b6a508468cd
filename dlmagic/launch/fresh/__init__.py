"""The fresh launch: the cell runs in a new interpreter, which is sent the names that it needs."""
