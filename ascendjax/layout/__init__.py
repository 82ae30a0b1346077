"""Data formats and TransData."""
