"""The way to weft's C code: its declarations, the loaded library, and what it holds."""
