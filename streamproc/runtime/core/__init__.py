"""What every part of the engine shares: items, jobs, a partition's state, and the seams."""
