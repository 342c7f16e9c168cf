"""The ODPG network and sampler (Lee, Park and Park, VISAPP 2025). They operate on tensors and perform no I/O."""
