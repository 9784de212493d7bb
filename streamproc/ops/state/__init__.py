"""A node's committed state as lines of JSON or as values, and such lines as state."""
