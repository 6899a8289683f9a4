"""The parts of the point-cloud reader: files, their place on the ground, and binning into cached cells."""
