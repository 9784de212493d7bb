"""A node's committed state as lines of JSON, and such lines as state."""
