"""What a node without state does with an item: its steps, or a route."""
