"""Towns for training, in the styles of several parts of the world."""
