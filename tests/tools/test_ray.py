"""A Ray cluster on loopback gives the bytes of one process, or says what went wrong."""

import contextlib
import json
import pickle
import shlex
import socket
import subprocess
import sys
import tempfile
import textwrap
import zipfile

import numpy as np
import pytest

import epifeed
from support.disk_cache import decoded
from support.manual import blocks
from support.processes import command, run_python
from support.samples import fingerprints
from support.writers.lerobot import write_lerobot
from support.writers.videos import write_numbered
from support.writers.zarrs import pattern, write_buffer, write_recording

HEAD = """
import sys, ray
context = ray.init(
    address="local", num_cpus=2, num_gpus=0, resources={"TPU": 0}, include_dashboard=False, log_to_driver=False,
    object_store_memory=100 << 20, _node_ip_address="127.0.0.1", _temp_dir=sys.argv[1],
)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown(wait_for_processes=True)
"""

# The command, which also says how many tasks each of its calls handed to Ray.
COUNTING = """
import sys, epifeed.__main__, epifeed.ray
def counted(address, tasks, run=epifeed.ray._run_tasks):
    print("tasks:", len(tasks), file=sys.stderr, flush=True)
    return run(address, tasks)
epifeed.ray._run_tasks = counted
epifeed.__main__.main()
"""


@pytest.fixture(scope="module", autouse=True)
def kept_on_loopback(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    # Without this file, Ray asks the cloud's metadata service where it runs, even with usage reports off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # On Linux too, this stops Ray from swapping 127.0.0.1 for the address that reaches the internet.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@contextlib.contextmanager
def running_cluster():
    """Ray stays out of this process, whose other tests fork. Its sockets need a shorter path than pytest's."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        subprocess.Popen(
            [sys.executable, "-c", HEAD, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as head,
    ):
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address, head


@pytest.fixture(scope="module")
def cluster(kept_on_loopback):
    with running_cluster() as (address, _), pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ADDRESS", address)
        yield address


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has a recording in the place of the demo's, with as many steps."""
    folder = tmp_path_factory.mktemp("ray")
    lengths = [40, 52, 46, 38]
    recording = write_recording(folder / "demo/recording", lengths)
    for episode, steps in enumerate(lengths):
        write_numbered(recording / f"videos/{episode}/0.mp4", 200 * episode + np.arange(3 * steps))
    return folder


@pytest.fixture(scope="module")
def damaged(folder):
    """Its first sample is sound, so the fault is first met on a worker."""
    path = write_buffer(folder / "damaged.zarr", [30, 31], {"image": pattern((61, 24, 32, 3), np.uint8)})
    (path / "data/image/5.0.0.0").write_bytes(b"not a chunk, but long enough for a header")
    return path


@pytest.fixture(scope="module")
def cases(folder, buffer, clips):
    kinds = [bool, np.uint8, np.int16, np.uint64, np.float16, np.float32, np.float64]
    arrays = {
        f"{np.dtype(kind).name}_{len(shape)}": pattern((13, *shape), kind)
        for kind in kinds
        for shape in [(), (1,), (2, 3)]
    }
    crop = {"offsets": [-2, 0], "resize": [22, 27], "crop": {"mode": "random", "size": [16, 19]}, "layout": "chw"}
    action = {"action": {"offsets": [0, 1], "normalize": "mean-std"}}
    parts = [{"path": str(buffer), "weight": 3}, {"path": "demo/recording", "weight": 1}]
    write_lerobot(folder / "lerobot")
    return {
        "every type": (write_buffer(folder / "types.zarr", [6, 7], arrays), None, {"shuffle": False}),
        "random crops": (clips, {"fields": {"video": crop}}, {"seed": 5, "epoch": 3}),
        "wasm": (buffer, {"fields": action}, {"engine": "wasm", "threads": 2}),
        "text": (folder / "lerobot", None, {}),
        "one sample": (clips, {"episodes": [1]}, {}),
        "several batches a task": (clips, {"fields": {"video": {"resize": [400, 400]}}, "episodes": [0, 2]}, {}),
        "mixture": (folder, {"fields": action, "datasets": parts, "epoch_samples": 100}, {"epoch": 2}),
        "disk cache": (clips, {"fields": {"video": crop}}, {"disk_cache": folder / "cache"}),
        "blocks": (buffer, {"fields": action, "block_shuffle": {"size": 4, "blocks": 3}}, {}),
    }


@pytest.fixture(scope="module")
def read_on_ray(cluster, folder, cases, damaged):
    """One driver does all the reading, as Ray Data takes seconds to start."""
    script = """
        import os, pathlib, pickle, shutil, sys, numpy, ray, epifeed.ray
        from support.samples import fingerprints
        from support.writers.zarrs import pattern, write_buffer
        os.chdir(sys.argv[2])
        ray.init(address=sys.argv[1])
        found = {}
        def rows(samples):
            texts = lambda batch: {k: v.tolist() if v.dtype == object else v for k, v in batch.items()}
            return fingerprints(map(texts, samples.iter_batches(batch_size=7)))
        def failure(samples):
            try:
                samples.materialize()
            except epifeed.Error as error:
                return str(error)

        for name, (path, recipe, options) in pickle.load(open("cases", "rb")).items():
            found[name] = rows(epifeed.ray.read(path, recipe, override_num_blocks=3, **options))
        exec(sys.argv[3], found_by_page := {})
        found["page"] = rows(found_by_page["samples"].map_batches(lambda batch: batch).limit(100))
        found["damaged"] = failure(epifeed.ray.read("damaged.zarr", shuffle=False))

        path, values = pathlib.Path("changing.zarr"), pattern((600, 2))
        def write(lengths, values):
            shutil.rmtree(path, ignore_errors=True)
            write_buffer(path, lengths, {"action": values})
        write([200, 400], values)
        samples = epifeed.ray.read(path, {"fields": {"action": {"normalize": "min-max"}}}, shuffle=False)
        # The first row is none of those by which a worker compares its copy.
        write([200, 400], numpy.concatenate([1000 * values[:1] + 1000, values[1:]]))
        found["outlier"] = numpy.stack([row["action"] for row in samples.take_all()])
        write([200, 400], values / 2)
        found["other values"] = failure(samples)
        write([400, 200], values)
        found["other episodes"] = failure(samples)
        pickle.dump(found, open("found", "wb"))
    """
    (folder / "cases").write_bytes(pickle.dumps(cases))
    run_python(script, cluster, folder, blocks("docs/guides/ray.md", "python")[0])
    return pickle.loads((folder / "found").read_bytes())


@pytest.mark.parametrize(
    "name", ["every type", "random crops", "wasm", "text", "one sample", "several batches a task", "mixture", "blocks"]
)
def test_read_gives_a_loaders_samples_in_its_order(read_on_ray, cases, name):
    path, recipe, options = cases[name]
    loader = epifeed.Loader(path, recipe, **{key: options[key] for key in options.keys() & {"seed", "shuffle"}})
    loader.set_epoch(options.get("epoch", 0))
    assert read_on_ray[name] == fingerprints(loader)


def test_read_fills_a_disk_cache(read_on_ray, cases):
    path, recipe, options = cases["disk cache"]
    assert read_on_ray["disk cache"] == fingerprints(epifeed.Loader(path, recipe))
    assert decoded(path, recipe, options["disk_cache"]) == 0


def test_the_pages_dataset_keeps_its_order_through_later_steps(read_on_ray, folder):
    recipe = {"fields": {"action": {"offsets": range(8), "normalize": "min-max"}, "camera_0": {"resize": [48, 64]}}}
    assert read_on_ray["page"] == fingerprints(epifeed.Loader(folder / "demo/recording", recipe, seed=7))[:100]


def test_workers_use_the_drivers_statistics(read_on_ray):
    values = pattern((600, 2))
    want = (values - values.min(axis=0)) / np.ptp(values, axis=0) * 2 - 1
    np.testing.assert_allclose(read_on_ray["outlier"][1:], want[1:], atol=1e-6)


def test_a_worker_refuses_a_dataset_with_other_episodes_or_values(read_on_ray):
    assert "values have changed" in read_on_ray["other values"]
    assert "episodes" in read_on_ray["other episodes"]


def test_read_raises_epifeeds_error_for_a_damaged_chunk(read_on_ray):
    assert "data/image/5.0.0.0" in read_on_ray["damaged"]


def on_ray(*arguments, status=0):
    """What the command printed, and the number of tasks in each of its rounds."""
    done = subprocess.run(
        [sys.executable, "-c", COUNTING, *map(str, arguments)], capture_output=True, text=True, timeout=170, check=False
    )
    assert done.returncode == status, done.stderr
    return done, [int(line.split()[1]) for line in done.stderr.splitlines() if line.startswith("tasks:")]


@pytest.mark.parametrize("kind", ["small", "two passes", "cameras", "recipe"])
def test_stats_are_the_same_bytes(cluster, folder, tmp_path, monkeypatch, kind):
    arguments = [folder / "demo/recording"]
    if kind == "two passes":
        wide = np.random.default_rng(0).standard_normal((36_000, 64), np.float32)
        arguments = [write_buffer(tmp_path / "wide.zarr", 12 * [3000], {"wide": wide}, chunks=(1000, 64))]
    elif kind == "cameras":
        arguments.append("--cameras")
    elif kind == "recipe":
        (tmp_path / "recipe.toml").write_text('fields.camera_0 = { resize = [24, 32], normalize = "mean-std" }')
        arguments += ["--recipe", tmp_path / "recipe.toml", "--episodes", "1,3"]

    monkeypatch.setenv("EPIFEED_CACHE_DIR", str(tmp_path / "cache of the cluster's run"))
    done, rounds = on_ray("stats", *arguments, "--json", f"--ray={cluster}")
    monkeypatch.setenv("EPIFEED_CACHE_DIR", str(tmp_path / "cache of the local run"))
    assert done.stdout == command("stats", *arguments, "--json").stdout
    assert {"small": "action", "two passes": "wide"}.get(kind, "camera_0") in json.loads(done.stdout)
    assert len(rounds) >= (2 if kind == "two passes" else 1)


def contents(path):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    return {file.relative_to(path): file.read_bytes() for file in [path, *path.rglob("*")] if file.is_file()}


@pytest.mark.parametrize("name", ["out.zarr", "out.zarr.zip"])
def test_a_conversion_is_the_same_bytes(cluster, folder, tmp_path, name):
    source = folder / "demo/recording"
    options = ["--resolution", "32x24"]
    _, rounds = on_ray("convert", source, tmp_path / "spread" / name, *options, f"--ray={cluster}")
    command("convert", source, tmp_path / "local" / name, *options)
    assert sum(rounds) > 1
    assert contents(tmp_path / "spread" / name) == contents(tmp_path / "local" / name) != {}


def test_a_fill_is_the_same_bytes(cluster, folder, tmp_path):
    source = folder / "demo/recording"
    recipe = {"fields": {"camera_0": {"resize": [24, 32]}}}
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    options = ["--recipe", tmp_path / "recipe.json", "--disk-cache", tmp_path / "cache"]
    done, rounds = on_ray("cache", "fill", source, *options, f"--ray={cluster}")
    assert sum(rounds) > 1
    assert "176 entries were added" in done.stdout
    assert decoded(source, recipe, tmp_path / "cache") == 0


@pytest.mark.usefixtures("cluster")
def test_the_pages_commands_find_the_cluster_and_a_relative_path(folder, monkeypatch):
    monkeypatch.chdir(folder)
    stats, convert = (command(*shlex.split(line)[1:]) for line in blocks("docs/guides/ray.md", "sh")[0].splitlines())
    assert (stats.stdout, stats.stderr) == (command("stats", "demo/recording").stdout, "")
    assert (convert.stdout, convert.stderr) == ("wrote 4 episodes, 176 steps to demo/spread.zarr\n", "")


def test_a_damaged_chunk_is_named_and_nothing_is_written(cluster, damaged, tmp_path):
    done, rounds = on_ray("convert", damaged, tmp_path / "out.zarr", f"--ray={cluster}", status=1)
    assert rounds
    assert "data/image/5.0.0.0" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "out.zarr").exists()


def test_tasks_come_in_order_few_at_a_time_and_outlive_a_worker(cluster, tmp_path):
    script = """
        import os, pathlib, signal, sys, epifeed.ray
        folder = pathlib.Path(sys.argv[2])
        def run(task):
            mark = folder / task.decode()
            is_first_try = not mark.exists()
            mark.touch()
            if task == b"7" and is_first_try:
                os.kill(os.getpid(), signal.SIGKILL)
            if task == b"fails":
                raise ImportError("no epifeed on this worker")
            return task + b"!"
        epifeed.ray._run_task = run
        for number, result in enumerate(epifeed.ray._run_tasks(sys.argv[1], [b"%d" % n for n in range(20)])):
            assert result == b"%d!" % number
            assert len(list(folder.iterdir())) <= number + 4
        print(number, file=sys.__stdout__)
        try:
            list(epifeed.ray._run_tasks(sys.argv[1], [b"0", b"fails", b"1"]))
        except epifeed.Error as error:
            print(error, file=sys.__stdout__)
    """
    last, error = run_python(script, cluster, tmp_path).splitlines()
    assert (last, error) == ("19", f"a task failed on the Ray cluster at {cluster}: no epifeed on this worker")


def test_a_cluster_that_dies_ends_the_command_with_an_error(folder, tmp_path, monkeypatch):
    # The command waits after its first result, until the cluster has gone.
    script = """
        import sys, epifeed.__main__, epifeed.ray
        def waiting(address, tasks, run=epifeed.ray._run_tasks):
            yield from run(address, tasks[:1])
            print("begun", file=sys.__stdout__, flush=True)
            sys.stdin.read()
            yield from run(address, tasks[1:])
        epifeed.ray._run_tasks = waiting
        epifeed.__main__.main()
    """
    monkeypatch.setenv("RAY_gcs_rpc_server_reconnect_timeout_s", "5")
    with running_cluster() as (address, head):
        arguments = ["convert", folder / "demo/recording", tmp_path / "out.zarr", f"--ray={address}"]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen([sys.executable, "-c", textwrap.dedent(script), *arguments], text=True, **pipes) as run:
            assert run.stdout.readline() == "begun\n"
            head.communicate()
            _, errors = run.communicate()
    assert run.returncode == 1
    assert "Failed to connect to GCS" in errors or f"the Ray cluster at {address}" in errors
    assert not (tmp_path / "out.zarr").exists()


def test_an_address_where_nothing_listens_is_named(buffer, tmp_path):
    # The port is held, so that nothing else can come to listen on it.
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        done = command("convert", buffer, tmp_path / "out.zarr", f"--ray={address}", status=1)
    assert f"no Ray cluster answers at {address}" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "out.zarr").exists()


def test_a_malformed_address_is_bad_usage(buffer, tmp_path):
    assert "HOST:PORT" in command("convert", buffer, tmp_path / "out.zarr", "--ray=127.0.0.1", status=2).stderr


def test_without_ray_both_ways_in_say_how_to_install_it(buffer, tmp_path, monkeypatch):
    (tmp_path / "ray.py").write_text("raise ImportError('No module named ray')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = command("convert", buffer, tmp_path / "out.zarr", "--ray", status=2)
    assert "pip install 'ray[data]'" in done.stderr

    script = """
        import sys, epifeed.ray
        sys.modules["ray"] = None
        try:
            epifeed.ray.read(sys.argv[1])
        except epifeed.Error as error:
            print(error)
    """
    assert "pip install 'ray[data]'" in run_python(script, buffer)
