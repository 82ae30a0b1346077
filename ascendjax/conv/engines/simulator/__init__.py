"""The device's walk, step by step."""
