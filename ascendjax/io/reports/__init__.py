"""A run's outcomes as a summary, a page, CSV, JSON and JUnit XML."""
