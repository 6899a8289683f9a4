"""The library's own Python: installing it and running it."""
