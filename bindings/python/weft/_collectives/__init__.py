"""Colls and their calls."""
