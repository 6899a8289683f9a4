"""From a scene and prompts to outlines: encode, fuse, decode."""
