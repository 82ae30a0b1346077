"""The vector unit: Compare and its neighbours."""
