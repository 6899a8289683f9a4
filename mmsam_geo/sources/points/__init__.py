"""The parts of the point-cloud reader: headers, binning into cached cells, and filling."""
