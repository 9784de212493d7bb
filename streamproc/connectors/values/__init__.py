"""What keeps a value the same on its way through a format."""
