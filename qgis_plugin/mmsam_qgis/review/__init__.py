"""Proposals: finding them, keeping them, judging them, and learning from the verdicts."""
