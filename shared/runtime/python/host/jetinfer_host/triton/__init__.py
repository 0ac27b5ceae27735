"""Runs a TritonPythonModel. `model` loads it, `serving` feeds it the parent's calls, and `public` is what it imports.

Package tritonpython of the parent describes how a list of requests and their answers lie in the frames.
"""
