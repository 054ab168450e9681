"""One `Run`, and all that is decided from it: its notes, merging, the gate and the export."""
