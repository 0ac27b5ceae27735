"""The classes that serve the models of Triton's pytorch and fil backends."""
