"""Comms, windows, channels and proxies."""
