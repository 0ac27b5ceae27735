"""Serves a class by its type hints.

`signature` reads a class's method, with `hints` turning each hint into a tree of nodes, which is built once and both
describes and converts values. `columns` moves those values in and out of tensors, and `adapter` wraps the model in an
object whose predict takes and gives a dict of arrays, so that the rest of the host knows nothing of hints.
"""
