"""A regular package, so that the top-level `tests` package that torch-fidelity installs does not shadow it."""
