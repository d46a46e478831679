"""What a wheel must meet before it is handed out."""

import re
import sys
from pathlib import Path

from libraries import PREFIX
from tools import Refused, run

FFMPEG = ("avutil", "avcodec", "avformat")
ASK_LICENCE = """
import ctypes, sys
ask = ctypes.CDLL(sys.argv[1])[sys.argv[2] + "_license"]
ask.restype = ctypes.c_char_p
print(ask().decode())
"""


def avoids_gpl(expression: str) -> bool:
    """Whether an SPDX expression offers a choice of terms that does not put the whole wheel under the GPL."""
    while inner := re.search(r"\(([^()]*)\)", expression):
        expression = expression.replace(inner[0], "MIT" if avoids_gpl(inner[1]) else "GPL")
    # Older packages write "or" and "/", and "GPL v2 or later".
    choices = re.split(r" or (?!later)|/", expression, flags=re.IGNORECASE)
    return any(all(map(_is_free_of_gpl, re.split(" and ", choice, flags=re.IGNORECASE))) for choice in choices)


def _is_free_of_gpl(term: str) -> bool:
    is_gpl = re.search(r"(?<!L)GPL|GNU (Affero )?General", term, re.IGNORECASE)
    return bool(term.strip()) and (not is_gpl or "WITH GCC-exception" in term)


def require_no_gpl(licences: dict[str, str]) -> None:
    """Takes each part's licence by its name."""
    refused = [f"{name} ({terms or 'no licence'})" for name, terms in sorted(licences.items()) if not avoids_gpl(terms)]
    if refused:
        raise Refused(f"the wheel cannot hold what is only under the GPL, or under unknown terms: {', '.join(refused)}")


def require_lgpl_ffmpeg(folder: Path) -> None:
    """Loads the FFmpeg libraries in the folder and asks them, since a package's label can be wrong."""
    for name in FFMPEG:
        library = next(folder.glob(f"*lib{name}[-.]*"), None)
        if library is None:
            raise Refused(f"lib{name} is not among the bundled libraries")
        reported = run(sys.executable, "-I", "-c", ASK_LICENCE, library, name).strip()
        if not reported.startswith("LGPL"):
            raise Refused(f'lib{name} reports the licence "{reported}": bundle an lgpl build of FFmpeg')


def require_nothing_of_this_machine(module: Path, folder: Path) -> None:
    """auditwheel takes a library from the system if the environment lacks it, and that one has no notice."""
    bundled = sorted(folder.iterdir())
    if strays := [path.name for path in bundled if not path.name.startswith(PREFIX)]:
        raise Refused(f"these libraries came from outside the wheel's environment: {', '.join(strays)}")
    for binary in [module, *bundled]:
        for entry in run("patchelf", "--print-rpath", binary).strip().split(":"):
            if entry and not entry.startswith("$ORIGIN"):
                raise Refused(f"{binary.name} would look for libraries in {entry}")
