"""Features and object boundaries learned from local prediction."""
