"""Training data for the compact model: motion capture poses, and target lighting from an offline renderer."""
