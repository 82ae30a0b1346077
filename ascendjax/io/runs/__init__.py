"""What a run finds and keeps on disk: replay folders, the device's dumps, and the journal."""
