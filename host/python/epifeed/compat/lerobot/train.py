"""`lerobot-train` with epifeed's loader: `python -m epifeed.compat.lerobot.train`, or `epifeed-lerobot-train`."""

import sys

from ..._errors import Error, UsageError
from ._flags import split_flags
from ._seam import attach

__all__ = ["main"]


def main() -> None:
    try:
        settings, sys.argv[1:] = split_flags(sys.argv[1:])
        attach(settings).main()
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)


if __name__ == "__main__":
    main()
