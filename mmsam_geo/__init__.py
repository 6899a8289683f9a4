"""Building footprints from remote-sensing data, with SAM and sensor fusion."""
