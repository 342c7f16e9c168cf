"""Template mesh, UV charts, skinning and the rasterizer."""
