"""What a topology keeps in the broker about itself, which workers and operators both read."""
