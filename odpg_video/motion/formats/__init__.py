"""OpenPose JSON and skeleton video."""
