"""Body, head and shoe fitting and texturing."""
