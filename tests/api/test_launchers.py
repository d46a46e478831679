"""What the variables of torchrun, Slurm and MPI say of a process's rank and of its share of the machine."""

import json
import os
import warnings

import pytest

import epifeed
from epifeed import _ranks
from support.processes import command
from support.samples import anchors


@pytest.fixture
def launch(monkeypatch):
    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_variables


@pytest.fixture
def alone(buffer):
    return epifeed.Loader(buffer)


def test_rank_and_world_size_count_whoever_set_them(buffer, launch):
    expected = anchors(epifeed.Loader(buffer, batch_size=4, rank=2, world_size=3))
    launch(RANK=2, WORLD_SIZE=3, LOCAL_WORLD_SIZE=3)
    assert anchors(epifeed.Loader(buffer, batch_size=4)) == expected


@pytest.mark.parametrize(("rank", "world_size"), [("first", 2), (2, 2), (-1, 2), (0, 0), (0, "2.0")])
def test_a_malformed_place_is_refused_unless_it_is_not_needed(buffer, launch, rank, world_size):
    launch(RANK=rank, WORLD_SIZE=world_size)
    with pytest.raises(ValueError, match=r"RANK is .* WORLD_SIZE is"):
        epifeed.Loader(buffer)
    assert len(anchors(epifeed.Loader(buffer, world_size=1))) == len(epifeed.Dataset(buffer)) == 61


@pytest.mark.parametrize("name", ["SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "WORLD_SIZE"])
def test_tasks_that_may_be_independent_each_read_everything_and_are_told(buffer, launch, name):
    launch(**{name: 4}, SLURM_PROCID=1, OMPI_COMM_WORLD_RANK=1, PMI_RANK=1)
    with pytest.warns(epifeed.DataWarning, match=f"{name} is 4"):
        assert len(anchors(epifeed.Loader(buffer))) == 61
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(anchors(epifeed.Loader(buffer, world_size=1))) == 61


def test_a_batch_script_has_its_whole_allocation(buffer, launch, alone):
    launch(SLURM_NTASKS=8, SLURM_TASKS_PER_NODE=8, SLURM_PROCID=0, SLURM_NODEID=0)
    loader = epifeed.Loader(buffer)
    assert (loader.threads, loader.cache_bytes, len(loader)) == (alone.threads, alone.cache_bytes, len(alone))


def test_a_loader_whose_rank_is_not_the_process_groups_is_refused(buffer, launch, monkeypatch):
    launch(RANK=0, WORLD_SIZE=2)
    loader = epifeed.Loader(buffer)
    monkeypatch.setattr(_ranks, "process_group", lambda: (1, 2))
    with pytest.raises(ValueError, match=r"rank 0 of 2.*rank 1 of 2"):
        iter(loader)


@pytest.mark.parametrize(("node", "tasks"), [(1, 8), (2, 4)])
def test_slurms_tasks_on_this_node_divide_its_memory(buffer, launch, alone, node, tasks):
    launch(SLURM_STEP_TASKS_PER_NODE="8(x2),4", SLURM_NODEID=node)
    expected = pytest.approx(alone.cache_bytes / tasks, abs=1)
    assert epifeed.Loader(buffer).cache_bytes == expected
    assert json.loads(command("bench", buffer, "--epochs", 1, "--json").stdout)["cache_bytes"] == expected


def test_a_tasks_own_cores_are_divided_only_among_its_own_processes(buffer, launch, alone):
    launch(SLURM_STEP_TASKS_PER_NODE=4, SLURM_NODEID=0, SLURM_CPUS_ON_NODE=4 * alone.threads)
    assert epifeed.Loader(buffer).threads == alone.threads
    launch(TORCHELASTIC_RUN_ID="run", LOCAL_WORLD_SIZE=2)
    loader = epifeed.Loader(buffer)
    assert loader.threads == max(1, alone.threads // 2)
    assert loader.cache_bytes == pytest.approx(alone.cache_bytes / 8, abs=1)


def test_cores_that_mpirun_has_bound_are_not_divided_again(buffer, launch, alone):
    allowed = os.sched_getaffinity(0)
    half = max(1, alone.threads // 2)
    launch(OMPI_COMM_WORLD_LOCAL_SIZE=2)
    os.sched_setaffinity(0, sorted(allowed)[:half])
    try:
        assert epifeed.Loader(buffer).threads == half
        assert len(os.sched_getaffinity(0)) == half
    finally:
        os.sched_setaffinity(0, allowed)


def test_a_malformed_count_of_tasks_is_refused_by_name(buffer, launch):
    launch(SLURM_STEP_TASKS_PER_NODE="8(x")
    with pytest.raises(ValueError, match="SLURM_STEP_TASKS_PER_NODE"):
        epifeed.Loader(buffer)


@pytest.mark.parametrize("world_size", [-1, 1])
def test_a_rank_of_minus_one_means_a_lone_process(buffer, launch, world_size):
    launch(RANK=-1, WORLD_SIZE=world_size)
    assert len(anchors(epifeed.Loader(buffer))) == 61
