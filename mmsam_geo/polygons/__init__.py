"""From logits to outlines, and from outlines to footprints."""
