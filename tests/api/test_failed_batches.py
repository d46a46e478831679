"""A batch that the loop never got is not counted, and the same iterator tries it again."""

import _thread
import functools
import gc
import signal
import warnings
import weakref

import numpy as np
import pytest

import epifeed
from support.writers.zarrs import pattern, write_buffer


@pytest.fixture
def path(tmp_path):
    """Three chunks of seven pictures."""
    return write_buffer(tmp_path / "b.zarr", [21], {"image": pattern((21, 8, 8, 3), np.uint8)})


def steps(batches):
    return [step for batch in batches for step in batch["frame_index"].tolist()]


def failing_once(failure):
    """A transform that spoils the second batch, and then fails."""
    failures = [failure]

    def transform(batch):
        if failures and batch["frame_index"][0] == 7:
            batch["frame_index"][:] = -1
            raise failures.pop()
        return batch

    return transform


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(MemoryError, MemoryError), (KeyboardInterrupt, KeyboardInterrupt), (StopIteration, RuntimeError)],
)
@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_a_batch_whose_transform_fails_is_made_again(path, failure, raised, output):
    loader = epifeed.Loader(path, batch_size=7, shuffle=False, output=output, transform=failing_once(failure))
    batches = iter(loader)
    next(batches)
    with pytest.raises(raised):
        next(batches)
    assert loader.state_dict()["position"] == 7
    assert steps(batches) == list(range(7, 21))


def test_a_batch_that_cannot_be_pinned_is_not_counted(path, monkeypatch):
    def refuse(tensor):
        raise MemoryError

    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.Tensor.pin_memory", refuse)
    loader = epifeed.Loader(path, batch_size=7, shuffle=False, output="torch", pin_memory=True)
    with pytest.raises(MemoryError):
        next(iter(loader))
    monkeypatch.setattr("torch.Tensor.pin_memory", lambda tensor: tensor)
    assert steps(loader) == list(range(21))
    assert loader.state_dict()["epoch"] == 1


def test_ctrl_c_just_before_a_batch_is_returned_does_not_count_it(path):
    """The transform runs no Python code, so the signal is still pending when it returns."""
    transform = functools.partial(next, map(_thread.interrupt_main, [signal.SIGINT]))
    loader = epifeed.Loader(path, batch_size=7, transform=transform)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            next(iter(loader))
    finally:
        signal.signal(signal.SIGINT, handler)
    assert loader.state_dict()["position"] == 0


def test_substitutions_are_warned_of_once_and_counted_with_their_batch(path):
    (path / "data/image/1.0.0.0").write_text("rubbish")
    loader = epifeed.Loader(path, batch_size=7, shuffle=False, max_substitutions=7)
    batches = iter(loader)
    next(batches)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(epifeed.DataWarning, match="for sample 7 "):
            next(batches)
    assert (loader.state_dict()["position"], loader.substitutions) == (7, [])
    with pytest.warns(epifeed.DataWarning) as caught:
        assert len(steps(batches)) == 14
    assert [int(str(warning.message).split()[6]) for warning in caught] == list(range(8, 14))
    assert [entry["sample"] for entry in loader.substitutions] == list(range(7, 14))


def test_an_iterator_in_a_cycle_with_its_transform_is_collected(path):
    class Trainer:
        def __init__(self):
            self.batches = iter(epifeed.Loader(path, transform=self.prepare))

        def prepare(self, batch):
            return batch

    trainer = weakref.ref(Trainer())
    gc.collect()
    assert trainer() is None
