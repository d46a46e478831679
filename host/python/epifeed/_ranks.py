"""This process's place among the ranks of a run."""

import os
import re
import sys

from ._arguments import whole
from ._errors import UsageError


def process_group() -> tuple[int, int] | None:
    """The rank and world size of torch.distributed, once it has begun."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    return distributed.get_rank(), distributed.get_world_size()


def place_in_world(rank: int | None, world_size: int | None) -> tuple[int, int]:
    found = process_group() or (0, 1)
    if process_group() is None and "TORCHELASTIC_RUN_ID" in os.environ:
        found = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    world_size = found[1] if world_size is None else whole("world_size", world_size, least=1, bits=32)
    if rank is None and world_size not in (1, found[1]):
        raise UsageError(f"world_size is {world_size}, but the rank is not known; give `rank` too")
    if rank is None:
        return found[0] if world_size > 1 else 0, world_size
    return whole("rank", rank, bits=32), world_size


def require_same_world(world_size: int) -> None:
    """For a loader that found its own place. Made too early, it would give every rank the same batches."""
    group = process_group()
    if group is not None and group[1] != world_size:
        raise UsageError(
            f"the loader was made for a world of {world_size}, before torch.distributed began, but this process is "
            f"rank {group[0]} of {group[1]}; make it after init_process_group (with Lightning, in train_dataloader()), "
            "or give world_size=1 to read everything on each rank"
        )


def local_ranks() -> int | None:
    """A guess at how many ranks share this machine, where their launcher has not said."""
    group = process_group()
    if group is None or "LOCAL_WORLD_SIZE" in os.environ or "OMPI_COMM_WORLD_LOCAL_SIZE" in os.environ:
        return None
    # Slurm may show each task one device. It counts them as "8(x2)".
    tasks = re.match(r"\d+", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    devices = int(sys.modules["torch"].cuda.device_count())
    return min(group[1], max(devices, int(tasks[0]) if tasks else 0) or group[1])
