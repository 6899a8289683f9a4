"""Views with no georeferencing: a camera's picture, and what other sensors saw of the same view."""
