"""Nexmark: 23 queries over the events of an auction site. See docs/nexmark.md."""
