"""Diffusion inference: refinement of drafts, given their poses, into final frames."""
