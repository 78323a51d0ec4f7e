"""Text processing without models: segmentation, hashing, markup and retrieval."""
