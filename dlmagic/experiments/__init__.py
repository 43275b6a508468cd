"""Finding out what watching cannot, by running the user's code again in a throwaway process: see `runner`."""
