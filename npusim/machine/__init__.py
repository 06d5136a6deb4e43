"""The simulated hardware: memories, cores, the scheduler and the instruction log."""
