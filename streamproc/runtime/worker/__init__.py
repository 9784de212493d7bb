"""A worker process: its start, the threads that watch over its tasks, and its end."""
