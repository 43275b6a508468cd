"""The launch of `dlmagic run`: a script, a module or a notebook in an interpreter of its own."""
