"""The names in LeRobot's trainer that are replaced, and the check that they still mean what they did."""

import functools
import importlib
import inspect
from types import ModuleType
from typing import Any

from ..._errors import UsageError, warn
from ._dataset import LeRobotDataset
from ._loaders import make_dataloaders
from ._requirements import require_folder_if_opened, require_statistics
from ._run_data import RunDataset, load_metadata

VERSION = "0.7.1"
_INSTALL = f"pip install 'lerobot[training]=={VERSION}'"
_FACTORY = "lerobot.datasets.factory"
_TRAINER = "lerobot.scripts.lerobot_train"

# What is replaced or called, and the parameters that it must have, in their order.
_SEAM = {
    (_TRAINER, "main"): "",
    (_TRAINER, "submit_to_hf"): "cfg",
    (_TRAINER, "make_train_eval_datasets"): "cfg",
    (_TRAINER, "make_dataloaders"): "cfg dataset eval_dataset step parallel_dims",
    (_TRAINER, "compute_sampler_state"): "step num_frames batch_size num_processes",
    (_TRAINER, "load_training_metadata"): "training_state_dir",
    (_FACTORY, "load_dataset_metadata"): (
        "repo_id root revision repo_type token force_cache_sync storage_options subfolder"
    ),
}


def attach(settings: dict[str, Any]) -> ModuleType:
    """Makes LeRobot's trainer read through epifeed, and returns its module. `settings` are for `epifeed.Loader`."""
    try:
        version = getattr(importlib.import_module("lerobot"), "__version__", "of an unknown version")
        modules: dict[str, Any] = {name: importlib.import_module(name) for name in (_FACTORY, _TRAINER)}
    except ImportError as error:
        raise UsageError(f"LeRobot's trainer cannot be imported ({error}); run {_INSTALL}") from error
    differences = _differences(modules)
    if differences:
        raise UsageError(
            f"LeRobot {version} does not load its data as {VERSION} does: {'; '.join(differences)}. "
            f"Run {_INSTALL}, or train with lerobot-train"
        )
    if version != VERSION:
        warn(f"this command was tested with LeRobot {VERSION}, not {version}")

    factory, trainer = modules[_FACTORY], modules[_TRAINER]
    factory.LeRobotDataset = RunDataset
    factory.load_dataset_metadata = load_metadata
    trainer.submit_to_hf = _refuse_remote_job
    trainer.make_train_eval_datasets = functools.partial(_make_datasets, trainer.make_train_eval_datasets)
    trainer.make_dataloaders = functools.partial(make_dataloaders, trainer, trainer.make_dataloaders, settings)
    module: ModuleType = trainer
    return module


def _differences(modules: dict[str, Any]) -> list[str]:
    def parameters(module: str, name: str) -> list[str] | None:
        found = getattr(modules[module], name, None)
        return list(inspect.signature(found).parameters) if callable(found) else None

    differences = []
    for (module, name), expected in _SEAM.items():
        found = parameters(module, name)
        if found is None:
            differences.append(f"{module} has no {name}")
        elif found != expected.split():
            differences.append(f"{name} takes ({', '.join(found)})")
    found = parameters(_FACTORY, "LeRobotDataset")
    if found is None:
        differences.append(f"{_FACTORY} has no LeRobotDataset")
    elif unknown := [name for name in found if name not in inspect.signature(LeRobotDataset).parameters]:
        differences.append(f"LeRobotDataset also takes {', '.join(unknown)}")
    return differences


def _refuse_remote_job(cfg: Any) -> None:
    raise UsageError("--job.target would run plain lerobot-train elsewhere; leave it out, or use that command")


def _make_datasets(original: Any, cfg: Any) -> Any:
    if cfg.dataset.streaming:
        raise UsageError("leave out --dataset.streaming, as epifeed reads a dataset on the Hub in place without it")
    datasets = original(cfg)
    if not all(dataset is None or isinstance(dataset, RunDataset) for dataset in datasets):
        raise UsageError(f"this LeRobot does not open its datasets as {VERSION} does; run {_INSTALL}")
    require_folder_if_opened(cfg, datasets[0])
    require_statistics(cfg, datasets[0])
    return datasets
