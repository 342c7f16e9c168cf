"""Scripts that build the body template, the tracker networks and the README animation."""
