"""Scripts that measure the quality metrics reported in the docs."""
