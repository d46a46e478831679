"""Reads many damaged copies of one target."""

from epifeed import _native

from .damage import Damager
from .guard import Outcome, run, run_each

SOUND = ("read", "refused")


def search(target, seeds):
    """Each seed's outcome. An error that names no file of the target is the fault "unnamed"."""
    damager = Damager(target.files)
    assert run(target.read) == Outcome("read"), "the undamaged input must be readable"
    undo = []

    def work(seed):
        name, content = damager(seed)
        # A fresh worker does not know which file the last one left damaged.
        for spoilt in undo or target.files:
            target.save(spoilt, target.files[spoilt])
        undo[:] = [name]
        target.save(name, content)
        if target.is_dataset and seed % 7 == 0:
            status = _native.run_command(["epifeed", "check", str(target.path), "--threads", "1"])
            assert status in (0, 1), f"`check` ended with {status}"
        target.read()

    def judge(outcome):
        is_named = target.names_keys or str(target.path) in outcome.text
        return outcome if outcome.kind != "refused" or is_named else Outcome("unnamed", outcome.text)

    return dict(zip(seeds, map(judge, run_each(work, seeds)), strict=True))
