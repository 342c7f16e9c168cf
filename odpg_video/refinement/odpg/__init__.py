"""Refinement with an ODPG model: model directories, input tensors and batch execution."""
