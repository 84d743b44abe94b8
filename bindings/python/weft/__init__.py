"""GPU-driven communication. Importing this package loads no native code; the first comm does."""

__version__ = "0.1.0"
