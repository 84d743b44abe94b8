"""The `weft` command of the default target."""

import os
import signal
import sys

from weft import _paths
from weft._errors import Error


def main() -> None:
    try:
        program = str(_paths.prefix(None) / "bin" / "weft")
    except Error as error:
        sys.exit(f"weft: {error}")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the ranks would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
