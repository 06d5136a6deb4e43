"""Kernels in the DSL, each with its host tiling and a NumPy reference. They keep to pyasc's subset of Python."""
