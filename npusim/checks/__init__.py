"""One file per family of faults. Checks see accesses and ordering, never opcodes."""
