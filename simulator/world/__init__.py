"""What a worker runs on, apart from the log: threads, clocks, a disk and Redis."""
