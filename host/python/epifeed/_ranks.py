"""This process's place among the ranks of a run."""

import contextlib
import os
import sys

from ._arguments import whole
from ._errors import UsageError, warn

# Each counts the processes of one launch, which may as well be the independent runs of a sweep.
_TASK_COUNTS = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
# From these the host counts the ranks on this machine itself.
_LOCAL_COUNTS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")


def process_group() -> tuple[int, int] | None:
    """The rank and world size of torch.distributed, once it has begun."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    return distributed.get_rank(), distributed.get_world_size()


def _stated_place() -> tuple[int, int] | None:
    """RANK and WORLD_SIZE, which only the launchers of one distributed run set together."""
    rank = os.environ.get("RANK", "").strip()
    world_size = os.environ.get("WORLD_SIZE", "").strip()
    # Scripts that can run either way write -1 for "not distributed".
    if not rank or not world_size or (rank == "-1" and world_size in ("-1", "1")):
        return None
    if not (rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size) < 2**32):
        raise UsageError(
            f"RANK is {rank!r} and WORLD_SIZE is {world_size!r}; set them to whole numbers with RANK from 0 and below "
            "WORLD_SIZE, or unset them"
        )
    return int(rank), int(world_size)


def place_in_world(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is not None:
        rank = whole("rank", rank, bits=32)
    if world_size is not None:
        world_size = whole("world_size", world_size, least=1, bits=32)
        if rank is not None or world_size == 1:
            return rank or 0, world_size
    found_rank, found_size = process_group() or _stated_place() or (0, 1)
    if world_size not in (None, found_size):
        raise UsageError(f"world_size is {world_size}, but the rank is not known; give `rank` too")
    return found_rank if rank is None else rank, found_size


def require_same_place(rank: int | None, world_size: int) -> None:
    """For a loader that found its own world, and perhaps its rank. Made too early, it may have another's batches."""
    group = process_group()
    if group is None:
        if world_size == 1:
            _warn_of_other_tasks()
    elif group[1] != world_size or rank not in (None, group[0]):
        made_for = f"a world of {world_size}" if rank is None else f"rank {rank} of {world_size}"
        raise UsageError(
            f"the loader was made for {made_for}, before torch.distributed began, but this process is "
            f"rank {group[0]} of {group[1]}; make it after init_process_group (with Lightning, in train_dataloader()), "
            "or give world_size=1 to read everything on each rank"
        )


def _warn_of_other_tasks() -> None:
    for name in _TASK_COUNTS:
        count = os.environ.get(name, "")
        if count.isdecimal() and int(count) > 1:
            warn(
                f"{name} is {count}, but nothing gives this process a rank, so it reads the whole epoch; give `rank` "
                "and `world_size` if the processes train one model, or world_size=1 if they are independent"
            )
            return


def local_ranks() -> int | None:
    """A guess at how many ranks share this machine, where their launcher has not said."""
    place = process_group()
    # A loader that needs these variables refuses them itself.
    with contextlib.suppress(UsageError):
        place = place or _stated_place()
    if place is None or any(name in os.environ for name in _LOCAL_COUNTS):
        return None
    torch = sys.modules.get("torch")
    devices = int(torch.cuda.device_count()) if torch else 0
    # Slurm's tasks are counted by the host. A lone task may still have started a rank for each device.
    without_devices = 1 if "SLURM_STEP_TASKS_PER_NODE" in os.environ else place[1]
    return min(place[1], devices or without_devices)
