"""Model training and evaluation. Training does not import `av`, so it runs on a GPU server without it."""
