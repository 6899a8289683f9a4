"""Training: samples, recipes and the loop. Only `api` and `datasets` import a GIS library."""
