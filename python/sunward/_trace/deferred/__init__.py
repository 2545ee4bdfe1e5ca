"""Follows a PyTorch function one operator at a time, and computes only what its Python asks for.

torch.export needs a program that is the same for all data. This tracer takes the path of the given
inputs, through `.item()`, masks and loops over experts, and its tensors take no memory.
"""
