"""Infrastructure with no try-on logic: cache, hub access, concurrency, progress, signals, YAML and JIT helpers."""
