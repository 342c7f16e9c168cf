"""Image filters, mask morphology and inpainting."""
