"""Image, video and audio I/O, and frame interpolation. Imports no submodule, so that training runs without `av`."""
