"""Readers that turn files into `TrainingData`."""
