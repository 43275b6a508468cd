"""--keep: bringing names back from a subprocess. What the notebook already had is updated in place.

Both processes have a table of those objects under the same keys. The subprocess pickles a key in place of each,
followed by its present state, and the kernel writes that state into its own object.
"""
