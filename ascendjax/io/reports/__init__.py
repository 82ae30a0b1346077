"""A run's outcomes as a summary, as JSON and as JUnit XML."""
