"""Hosts a model class for jetinfer. Models import nothing from here."""
