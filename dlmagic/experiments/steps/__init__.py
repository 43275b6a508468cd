"""A sample step by step: which calls make it, what goes into each and comes out, and how long each takes.

A trace function would slow Python code down severalfold, and sees nothing of native calls. So the calls are watched
where they are made: at the `sites` in the user's code, and around the `members` of libraries' pipelines.
"""
