"""Built-in motions, which need no clip: full-body animation synthesized from footsteps and keyframe curves."""
