"""Opens a training: scans the rows, gives each column a kind, and plans the splits."""
