"""From project layers and prompts to features, with no widgets."""
