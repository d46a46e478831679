"""Damaging small inputs of every format, and reading them where a crash or a hang can be told."""
