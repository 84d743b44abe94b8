"""The `weft` command of the default target."""

import os
import sys

from weft import _paths
from weft._errors import Error


def main() -> None:
    try:
        program = str(_paths.prefix(None) / "bin" / "weft")
    except Error as error:
        sys.exit(f"weft: {error}")
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
