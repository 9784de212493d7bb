"""What a member finds out about its group, and decides from that."""
