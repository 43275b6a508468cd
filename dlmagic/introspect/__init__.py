"""Reading the user's objects, frames and arrays without running any of the user's code."""
