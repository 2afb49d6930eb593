"""What a user can do about an operator that has no rule: write it, or cut the graph before it."""
