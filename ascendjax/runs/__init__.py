"""Running many cases at once: stacked arrays, tables, and the pool that works through rows."""
