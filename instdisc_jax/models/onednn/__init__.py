"""Layers by oneDNN, the library of x86 kernels that PyTorch uses too, called through `jax.ffi`.

It comes as a wheel, and needs GCC's libgomp.so.1. In bfloat16, its results depend on the number of
threads. XLA's own route to oneDNN needs Python 3.12, and leaves out a kernel's gradient.
"""
