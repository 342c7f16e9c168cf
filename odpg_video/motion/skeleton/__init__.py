"""Skeleton types, vector math and inverse kinematics."""
