"""Compiled operations. Each folder has a `reference.py`, which defines its operation in PyTorch.

The C++ has a plain C interface and no Python or PyTorch headers, and is loaded with ctypes. It is
written once in the vector extensions of GCC and Clang, and built as a library for each instruction
set. No kernel keeps anything between calls, so changing a model's weights in place is always safe.
"""
