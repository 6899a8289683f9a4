"""The dock and the map tool."""
