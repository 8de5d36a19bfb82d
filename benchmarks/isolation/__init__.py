"""Whether one key's load is felt by another."""
