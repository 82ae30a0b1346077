"""What a run keeps on disk: the kit's replay folders, and the journal."""
