"""The `eggshape` command."""

import os
import signal
import sys
import sysconfig

from eggshape import _native


def main() -> int:
    # Python's own handler would only take note of Ctrl-C, and act once the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The `prove` extra puts `z3` beside this command, in an environment that need not be active.
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    return _native.main(["eggshape", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
