"""The networks and the model folder's format. Tensors only: no GIS library is imported here."""
