"""Layers by oneDNN, the library of x86 kernels that PyTorch uses too, called through `jax.ffi`."""
