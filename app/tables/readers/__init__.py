"""Each file format, read into batches of cells that have no type yet."""
