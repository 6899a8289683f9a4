"""Training: samples, recipes and the loop. Only `datasets` imports a GIS library."""
