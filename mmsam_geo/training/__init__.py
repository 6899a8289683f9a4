"""Training on tensors. Only the readers in `datasets` import a GIS library."""
