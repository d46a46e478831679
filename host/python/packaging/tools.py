"""Runs other programs, and says why a wheel is refused."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


class Refused(Exception):
    """The wheel cannot be made, or must not be handed out."""


def run(*words: str | Path) -> str:
    """Returns what the program printed."""
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Refused(f"{words[0]} failed:\n{done.stderr}{done.stdout}".strip())
    return done.stdout
