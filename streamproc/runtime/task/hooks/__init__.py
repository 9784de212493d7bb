"""The hooks that every stream task has, whatever its node does."""
