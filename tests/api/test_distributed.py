"""Two gloo ranks on loopback: the training example, shares of the epoch and the machine, Accelerate and Lightning."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch

import epifeed
from epifeed import _ranks
from support.manual import blocks
from support.paths import ROOT
from support.samples import anchors, fingerprints, read_all
from support.writers.zarrs import write_buffer

PAGE = "docs/guides/ranks.md"
DATA = "demo/recording"
LENGTHS = [40, 52, 46, 38]
RECIPE = {"fields": {"state": {}, "action": {}}}

# Every rank's script starts with this. `taken` lists the episode and step of all that loaders hand out.
PRELUDE = """
import json, os, sys, epifeed
found, taken = {}, []
def note(batch):
    taken.append(list(zip(batch["episode_index"].tolist(), batch["frame_index"].tolist())))
    return batch
class Noting(epifeed.Loader):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options, transform=note)
epifeed.Loader = Noting
def drain():
    batches, taken[:] = taken[:], []
    return batches
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has a buffer in the place and shape of the demo's. A point circles, and its action is where it goes next."""
    folder = tmp_path_factory.mktemp("ranks")
    angles = np.concatenate([episode + np.arange(steps) / 7 for episode, steps in enumerate(LENGTHS)])
    state, action = (np.float32([np.cos(at), np.sin(at), np.sin(2 * at)]).T for at in (angles, angles + 1 / 7))
    write_buffer(folder / DATA, LENGTHS, {"state": state, "action": action})
    return folder


def launch(folder, *arguments, torchrun=True):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    loopback = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    launcher = ["-m", "torch.distributed.run", *loopback, "--nproc-per-node=2"] if torchrun else []
    settings = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    return subprocess.run(
        [sys.executable, *launcher, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, **settings, "CUDA_VISIBLE_DEVICES": "", "ACCELERATE_USE_CPU": "true"},
        capture_output=True,
        text=True,
        timeout=170,
        check=False,
    )


def on_two_ranks(folder, name, *parts, torchrun=True):
    """Runs the parts as one script, and returns what each rank put in `found`."""
    ending = f"json.dump(found, open(f'{name}{{os.environ[\"LOCAL_RANK\"]}}.json', 'w'))"
    (folder / f"{name}.py").write_text("\n".join([PRELUDE, *map(textwrap.dedent, parts), ending]))
    done = launch(folder, f"{name}.py", torchrun=torchrun)
    assert done.returncode == 0, done.stdout + done.stderr
    return [json.loads((folder / f"{name}{rank}.json").read_text()) for rank in range(2)]


def order(folder, epoch=0, **options):
    loader = epifeed.Loader(folder / DATA, **options)
    loader.set_epoch(epoch)
    return [list(pair) for pair in anchors(loader)]


def dealt(samples, size):
    """The batches of each of two ranks that take turns."""
    batches = [samples[start : start + size] for start in range(0, len(samples), size)]
    return [batches[0::2], batches[1::2]]


def of(ranks, key):
    return [found[key] for found in ranks]


def losses(output):
    return {int(step): float(loss) for step, loss in re.findall(r"^step (\d+): loss (\S+)$", output, re.MULTILINE)}


@pytest.fixture(scope="module")
def example():
    """The page's command, with 11 steps an epoch."""
    launcher, option, ranks, script, data, _ = shlex.split(blocks(PAGE, "sh")[0])
    assert (launcher, option, ranks) == ("torchrun", "--nproc-per-node", "2")
    return [ROOT / script, "--epochs=3", "--batch-size=8", "--save-every=5", data]


@pytest.fixture(scope="module")
def unbroken(folder, example):
    done = launch(folder, *example, "unbroken.pt")
    assert done.returncode == 0, done.stderr
    return losses(done.stdout)


def test_the_examples_loss_falls_fivefold(unbroken):
    assert list(unbroken) == [0, 11, 22, 33]
    assert unbroken[33] < unbroken[0] / 5


def test_the_example_leaves_no_gloo_thread_to_abort_the_exit(folder, example):
    """Now and then one would free a tensor while Python ends."""
    watched = f"""
        import pathlib, runpy, time, torch.distributed as dist
        def gloo_threads():
            return sum("gloo" in name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm"))
        def destroy(destroy=dist.destroy_process_group):
            found["before"] = gloo_threads()
            destroy()
            # The kernel lists a thread for a moment after it has been joined.
            time.sleep(1)
            found["after"] = gloo_threads()
        dist.destroy_process_group, sys.argv = destroy, {[*map(str, example), "watched.pt"]}
        runpy.run_path(sys.argv[0], run_name="__main__")
    """
    ranks = on_two_ranks(folder, "watched", watched)
    assert all(of(ranks, "before"))
    assert of(ranks, "after") == [0, 0]


def test_a_run_killed_in_mid_epoch_resumes_to_the_same_weights(folder, example, unbroken):
    import torch

    # Rank 0 dies in the middle of writing step 20's checkpoint, and torchrun then ends rank 1.
    killer = """
        import os, runpy, signal, sys, torch
        def save(checkpoint, file, save=torch.save):
            save(checkpoint, file)
            if checkpoint["step"] == 20:
                file.truncate(1000)
                os.kill(os.getpid(), signal.SIGKILL)
        torch.save, sys.argv = save, sys.argv[1:]
        runpy.run_path(sys.argv[0], run_name="__main__")
    """
    (folder / "killer.py").write_text(textwrap.dedent(killer))
    assert "SIGKILL" in launch(folder, "killer.py", *example, "broken.pt").stderr
    state = torch.load(folder / "broken.pt")["loader"]
    assert (state["epoch"], state["position"]) == (1, 4 * 16)

    resumed = losses(launch(folder, *example, "broken.pt").stdout)
    assert list(resumed) == [15, 22, 33]
    assert resumed[33] == unbroken[33]
    got, want = (torch.load(folder / name)["policy"] for name in ("broken.pt", "unbroken.pt"))
    assert len(want) == 6
    assert {name: got[name].numpy().tobytes() for name in got} == {name: want[name].numpy().tobytes() for name in want}


@pytest.fixture(scope="module")
def under_torchrun(folder):
    plain = """
        def run(**options):
            loader = epifeed.Loader("demo/recording", **{"batch_size": 25, **options})
            assert len(list(loader)) == len(loader)
            return drain()
        found["before the group"] = run()
    """
    afterwards = """
        found["accelerate"] = drain()
        found["prepared is the same"] = accelerator.prepare(loader) is loader
        batches = iter(loader)
        next(batches), next(batches), drain()
        found["state"] = loader.state_dict()
        accelerator.save_state("demo/accelerate")
        accelerator.wait_for_everyone()
        loader.set_epoch(7)
        accelerator.load_state("demo/accelerate")
        list(loader)
        found["accelerate resumed"] = drain()

        found["filled"], found["dropped"], found["once"] = run(), run(drop_last=True), run(each_once=True)
        found["once, unequal"], found["whole"] = run(each_once=True, batch_size=70), run(world_size=1)
        found["once, none"] = run(each_once=True, batch_size=200)
        found["share"] = [loader.threads, loader.cache_bytes]
        accelerator.end_training()
    """
    return on_two_ranks(folder, "torchrun", plain, blocks(PAGE, "python")[1], afterwards)


@pytest.mark.parametrize("key", ["before the group", "filled"])
def test_ranks_find_their_places_and_get_equal_batches(folder, under_torchrun, key):
    assert of(under_torchrun, key) == dealt((2 * order(folder))[:200], 25)


def test_drop_last_drops_the_same_step_on_every_rank(folder, under_torchrun):
    assert of(under_torchrun, "dropped") == dealt(order(folder)[:150], 25)


@pytest.mark.parametrize(("key", "size"), [("once", 25), ("once, unequal", 70), ("once, none", 200)])
def test_each_once_gives_every_sample_to_one_rank(folder, under_torchrun, key, size):
    assert of(under_torchrun, key) == dealt(order(folder), size)


def test_a_world_size_of_one_reads_everything_on_every_rank(folder, under_torchrun):
    for batches in of(under_torchrun, "whole"):
        assert [sample for batch in batches for sample in batch] == order(folder)


def test_accelerate_does_not_shard_again(folder, under_torchrun):
    assert of(under_torchrun, "prepared is the same") == [True, True]
    assert of(under_torchrun, "accelerate") == dealt(order(folder), 8)


def test_accelerates_checkpoint_resumes_the_loader(folder, under_torchrun):
    assert of(under_torchrun, "accelerate resumed") == dealt(order(folder, epoch=1)[32:], 8)


def test_two_ranks_state_resumes_on_three_with_another_batch_size(folder, under_torchrun):
    state, other = of(under_torchrun, "state")
    assert state == other
    loaders = [epifeed.Loader(folder / DATA, RECIPE, 6, rank=rank, world_size=3) for rank in range(3)]
    for loader in loaders:
        loader.load_state_dict(state)
    got = anchors(batch for step in zip(*loaders, strict=True) for batch in step)
    assert list(map(list, got)) == order(folder, epoch=1)[32:]


@pytest.mark.parametrize(
    ("recipe", "options", "named"),
    [
        ({"fields": {"state": {}, "action": {"offsets": [0, 1]}}}, {}, "fields.action.offsets"),
        ({"fields": {"state": {}}}, {}, "fields.action"),
        ({**RECIPE, "block_shuffle": {}}, {}, "block_shuffle"),
        ({**RECIPE, "episodes": [0, 1]}, {}, "episodes"),
        (RECIPE, {"seed": 1}, "seed"),
        (RECIPE, {"shuffle": False}, "shuffle"),
    ],
)
def test_the_state_of_another_run_is_refused_by_name(folder, under_torchrun, recipe, options, named):
    with pytest.raises(ValueError, match=re.escape(named)) as refusal:
        epifeed.Loader(folder / DATA, recipe, **options).load_state_dict(under_torchrun[0]["state"])
    assert "fields.state" not in str(refusal.value)


def assert_halved(folder, shares):
    alone = epifeed.Loader(folder / DATA)
    assert shares == 2 * [[max(1, alone.threads // 2), pytest.approx(alone.cache_bytes / 2, abs=1)]]


def test_torchruns_ranks_divide_the_cores_and_memory(folder, under_torchrun):
    assert_halved(folder, of(under_torchrun, "share"))


def test_slurms_tasks_count_where_each_sees_one_device(buffer, monkeypatch):
    alone = epifeed.Loader(buffer).cache_bytes
    monkeypatch.setattr(_ranks, "process_group", lambda: (0, 16))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert epifeed.Loader(buffer).cache_bytes == alone
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "8(x2)")
    assert epifeed.Loader(buffer).cache_bytes == pytest.approx(alone / 8, abs=1)


def test_a_loader_refuses_to_be_repeated_by_dataloader_workers(buffer):
    class Wrapped(torch.utils.data.IterableDataset):
        def __iter__(self):
            yield from epifeed.Loader(buffer)

    with pytest.raises(ValueError, match="every DataLoader worker"):
        list(torch.utils.data.DataLoader(Wrapped(), batch_size=None, num_workers=2, multiprocessing_context="fork"))


def test_the_state_of_a_dataset_with_the_same_lengths_but_other_shapes_is_refused(tmp_path):
    narrow, wide = (write_buffer(tmp_path / f"{n}.zarr", [4, 4], {"action": np.zeros((8, n))}) for n in (2, 3))
    with pytest.raises(ValueError, match="differs in shapes"):
        epifeed.Loader(wide).load_state_dict(epifeed.Loader(narrow).state_dict())


def test_open_mpis_ranks_divide_the_cores_and_memory(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "2")
        shared = epifeed.Loader(folder / DATA)
        told = epifeed.Loader(folder / DATA, threads=3, cache_bytes=1000)
    assert_halved(folder, 2 * [[shared.threads, shared.cache_bytes]])
    assert (told.threads, told.cache_bytes) == (3, 1000)


@pytest.fixture(scope="module")
def under_lightning(folder):
    """Lightning starts the second rank itself, and sets none of torchrun's variables."""
    before = """
        early = epifeed.Loader("demo/recording")
    """
    afterwards = """
        found["fit"], found["loss"] = drain(), trainer.callback_metrics["loss"].item()
        found["layer"] = [values.tolist() for values in trainer.lightning_module.parameters()]
        found["share"] = [trainer.train_dataloader.threads, trainer.train_dataloader.cache_bytes]
        try:
            next(iter(early))
        except epifeed.Error as error:
            found["early"] = str(error)

        from lightning.pytorch.callbacks import ModelCheckpoint
        def fit(checkpoint=None, callbacks=()):
            drain()
            lightning.Trainer(
                devices=2, strategy="ddp", max_epochs=2, limit_val_batches=0, logger=False,
                callbacks=list(callbacks), enable_checkpointing=bool(callbacks),
            ).fit(Policy(), ckpt_path=checkpoint)
            return drain()
        by_step = ModelCheckpoint("saved", "{step}", save_top_k=-1, every_n_train_steps=1)
        fit(callbacks=[by_step, ModelCheckpoint("saved", "{epoch}", save_top_k=-1)])
        for name in ("step=4", "step=11", "step=15", "epoch=0"):
            found[name] = fit(f"saved/{name}.ckpt")
    """
    return on_two_ranks(folder, "by_lightning", before, blocks(PAGE, "python")[2], afterwards, torchrun=False)


def test_lightning_does_not_shard_again(folder, under_lightning):
    stored = order(folder, shuffle=False)
    sanity_check = stored[:32]
    assert of(under_lightning, "fit") == dealt(sanity_check + order(folder) + stored + order(folder, 1) + stored, 8)


def test_lightnings_validation_loss_is_that_of_the_whole_dataset(folder, under_lightning):
    steps = read_all(folder / DATA)
    (weight, bias) = map(np.array, under_lightning[0]["layer"])
    want = np.mean((steps["state"] @ weight.T + bias - steps["action"]) ** 2)
    assert of(under_lightning, "loss") == 2 * [pytest.approx(want, rel=1e-4)]


@pytest.mark.parametrize(("checkpoint", "steps"), [("step=4", 4), ("step=11", 11), ("step=15", 15), ("epoch=0", 11)])
def test_lightning_resumes_with_the_next_batch(folder, under_lightning, checkpoint, steps):
    assert of(under_lightning, checkpoint) == dealt((order(folder) + order(folder, 1))[16 * steps :], 8)


def test_lightnings_ranks_divide_the_cores_and_memory(folder, under_lightning):
    assert_halved(folder, of(under_lightning, "share"))


def test_a_loader_made_before_the_process_group_refuses_to_give_all_ranks_the_same(under_lightning):
    assert all("before torch.distributed" in found.get("early", "") for found in under_lightning)


@pytest.mark.parametrize(
    ("recipe", "options", "named"),
    [
        (None, {"drop_last": True}, "drop_last"),
        (None, {"max_substitutions": 1}, "max_substitutions"),
        ({"episode_weights": {"1": 2.0}}, {}, "weight"),
    ],
)
def test_each_once_is_refused_with_what_leaves_samples_out(buffer, recipe, options, named):
    with pytest.raises(ValueError, match=f"each_once.*{named}|{named}.*each_once"):
        epifeed.Loader(buffer, recipe, each_once=True, **options)


def test_without_cuda_pin_memory_warns_once_and_changes_nothing(buffer, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)

    def two_epochs(**options):
        loader = epifeed.Loader(buffer, output="torch", **options)
        return fingerprints(loader) + fingerprints(loader)

    with pytest.warns(UserWarning, match="pin_memory") as caught:
        assert two_epochs(pin_memory=True) == two_epochs()
    assert len(caught) == 1


def test_with_a_stand_in_for_cuda_every_tensor_is_pinned_before_the_transform(buffer, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.Tensor.pin_memory", lambda tensor: "pinned")
    loader = epifeed.Loader(buffer, output="torch", pin_memory=True, transform=lambda batch: set(batch.values()))
    assert list(loader) == 2 * [{"pinned"}]


def test_the_pages_example_of_resuming_runs(folder, monkeypatch):
    monkeypatch.chdir(folder)
    names = {}
    exec(blocks(PAGE, "python")[0], names)
    assert names["after"].state_dict()["epoch"] == 1


def test_the_pages_table_of_last_steps_is_what_ranks_get(buffer):
    rows = re.findall(r"^\| (?:Default|`(\w+)=True`) \| ([\d, ]+) \| ([\d, ]+) \|", (ROOT / PAGE).read_text(), re.M)
    assert len(rows) == 3
    for option, *sizes in rows:
        for rank in range(2):
            loader = epifeed.Loader(buffer, batch_size=8, rank=rank, world_size=2, **({option: True} if option else {}))
            assert ", ".join(str(len(batch["action"])) for batch in loader) == sizes[rank]
