"""Benchmarks of every command and of the library, each with a baseline from the same run."""
