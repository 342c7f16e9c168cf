"""Skeletal motion: tracking, cleanup, retargeting, procedural motions and the OpenPose format."""
