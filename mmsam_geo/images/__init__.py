"""Plain images with no georeferencing: boxes in pixels in, masks out."""

from mmsam_geo.images.segmenter import ImageSegmenter, Masks, segment_images, train_images

__all__ = ["ImageSegmenter", "Masks", "segment_images", "train_images"]
