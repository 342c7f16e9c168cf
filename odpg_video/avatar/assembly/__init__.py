"""Assembly of body, garment and hair surfaces into one mesh and texture atlas."""
