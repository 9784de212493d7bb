"""Event time on its way to a window: timestamps, and the watermarks that nodes send each other."""
