"""The operating system: processes, limits, cores, memory, descriptors and streams."""
