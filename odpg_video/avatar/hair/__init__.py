"""Hair matte, volume and texture."""
