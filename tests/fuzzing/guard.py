"""Runs reads in a forked worker under caps on memory and time, and says how each ended."""

import faulthandler
import json
import os
import resource
import signal
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import epifeed

RESIDENT_BYTES = 1 << 30
CRAFTED_BYTES = 96 << 20
# A read may reserve this many times what it may use. Past that it is stopped, before it harms the machine.
RESERVE = 5
# The second cap is for a read that blocks. It is generous, since the machine may be busy.
CPU_SECONDS = 10
WALL_SECONDS = 40


class Outcome(NamedTuple):
    """`kind` is "read", "refused" for an `epifeed.Error`, or the name of a fault."""

    kind: str
    text: str = ""


def run_each(work, cases, resident_bytes=RESIDENT_BYTES):
    """Calls `work` on each case. One worker serves until a case ends it."""
    outcomes = []
    while len(outcomes) < len(cases):
        outcomes += _run_worker(work, cases[len(outcomes) :], resident_bytes)
    return outcomes


def run(work, resident_bytes=RESIDENT_BYTES):
    return run_each(lambda _: work(), [None], resident_bytes)[0]


def _run_worker(work, cases, resident_bytes):
    with tempfile.TemporaryFile("w+") as results, tempfile.TemporaryFile(buffering=0) as errors:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            worker = os.fork()
        if worker == 0:
            try:
                _serve(work, cases, resident_bytes, results, errors)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        results.seek(0)
        outcomes = [Outcome(*json.loads(line)) for line in results]
        if status in (-signal.SIGPROF, -signal.SIGALRM):
            outcomes.append(Outcome("hang"))
        elif status != 0:
            outcomes.append(Outcome("crash", f"status {status}: {_drain(errors)}"))
        return outcomes


def _serve(work, cases, resident_bytes, results, errors):
    os.dup2(errors.fileno(), 2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    faulthandler.disable()
    warnings.simplefilter("ignore", epifeed.DataWarning)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (_memory("VmData") + RESERVE * resident_bytes,) * 2)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    start = _memory("VmHWM")
    for case in cases:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.alarm(WALL_SECONDS)
        outcome = _attempt(work, case)
        printed = _drain(errors)
        grown = _memory("VmHWM") - start
        if grown > resident_bytes:
            outcome = Outcome("memory", f"{grown >> 20} MiB: {outcome.text}")
        elif "panicked" in printed or "internal failure" in printed + outcome.text:
            outcome = Outcome("panic", printed + outcome.text)
        print(json.dumps(outcome), file=results, flush=True)
        # The peak never falls, so the next case needs a fresh worker.
        if outcome.kind == "memory":
            return


def _attempt(work, case):
    try:
        work(case)
    except epifeed.Error as error:
        return Outcome("refused", str(error))
    except BaseException as error:
        return Outcome("exception", repr(error))
    return Outcome("read")


def _drain(file):
    file.seek(0)
    text = file.read().decode(errors="replace")
    file.seek(0)
    file.truncate()
    return text


def _memory(key):
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0]) << 10


def assert_refused(work, *words):
    """For crafted inputs, which must be refused before much is allocated."""
    outcome = run(work, CRAFTED_BYTES)
    assert outcome.kind == "refused", outcome
    assert [word for word in words if str(word) not in outcome.text] == [], outcome.text
