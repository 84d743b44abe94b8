"""Writes ml_dtypes' answers, as 32-bit words, to the standard output.

usage: ml_dtypes_codes.py TO FROM, where both are NumPy's names of types. Each answer is the bits of an input and then
those of its conversion. The inputs are all codes of FROM; for float32, the values of bfloat16 and their neighbours.
"""

import sys

import ml_dtypes  # noqa: F401 (it adds the types to NumPy)
import numpy as np

to, source = np.dtype(sys.argv[1]), np.dtype(sys.argv[2])
bits = np.arange(min(256**source.itemsize, 1 << 16), dtype=f"u{source.itemsize}")
if source == np.float32:
    bits = np.concatenate([(bits << 16) - 1, bits << 16, (bits << 16) + 1])
with np.errstate(all="ignore"):
    converted = bits.view(source).astype(to).view(f"u{to.itemsize}")
sys.stdout.buffer.write(np.stack([bits, converted], axis=1).astype(np.uint32).tobytes())
