"""Where users' code runs: threads, or an event loop."""
