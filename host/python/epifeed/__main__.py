"""The `epifeed` command."""

import signal
import sys

from . import _native


def main() -> None:
    # The command runs in native code, where Python's own handler would never be called.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.run_command(sys.argv))


if __name__ == "__main__":
    main()
