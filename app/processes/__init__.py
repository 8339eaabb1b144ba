"""Child processes: how one is started, limited and tied to its parent."""
