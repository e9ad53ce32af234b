"""The `eggshape` command."""

import signal
import sys

from eggshape import _native


def main() -> int:
    # Python's own handler would only take note of Ctrl-C, and act once the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(["eggshape", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
