"""Moving a stopped node's state and unread items into a new generation of its topics."""
