"""The loaders that take the place of those of `lerobot-train`."""

import copy
import logging
from typing import Any

import numpy as np
import torch

from ..._loader import Loader
from ._augmentation import as_steps
from ._run_data import RunDataset


class TrainingLoader(Loader):
    """Gives what the trainer's DataLoader does after `accelerator.prepare`, which leaves this class alone."""

    def __init__(self, cfg: Any, dataset: RunDataset, parallel_dims: Any, device: Any, **settings: Any) -> None:
        recipe = copy.deepcopy(dataset._form.recipe)
        policy = cfg.trainable_config
        recipe["anchors"] = {f"drop_{end}": getattr(policy, f"drop_n_{end}_frames", 0) for end in ("first", "last")}
        steps = [] if dataset.image_transforms is None else as_steps(cfg.dataset.image_transforms)
        for key in dataset._colour_keys if steps else []:
            recipe["fields"][key]["augment"] = {"steps": steps}

        self._dataset = dataset
        self._device = device
        self._seed = cfg.seed or 0
        self.calls_image_transforms = steps is None
        super().__init__(
            dataset.meta._stored.path,
            recipe,
            batch_size=cfg.batch_size,
            seed=self._seed,
            rank=parallel_dims.dp_rank,
            world_size=parallel_dims.dp_world_size,
            output="torch",
            transform=self._finish,
            pin_memory=device.type == "cuda",
            **settings,
        )

    def _finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        batch = self._dataset._form.batch(batch)
        if self.calls_image_transforms:
            self._transform_images(batch)
        return {
            key: value if isinstance(value, list) else value.to(self._device, non_blocking=self._pins)
            for key, value in batch.items()
        }

    def _transform_images(self, batch: dict[str, Any]) -> None:
        """They draw from torch's generator. Seeding it for each sample keeps resuming exact, and spares the policy."""
        transform = self._dataset.image_transforms
        assert transform is not None
        epoch = self.state_dict()["epoch"]
        results: dict[str, list[Any]] = {key: [] for key in self._dataset._colour_keys}
        with torch.random.fork_rng(devices=[]):
            for row, anchor in enumerate(zip(batch["episode_index"], batch["frame_index"], strict=True)):
                (seed,) = np.random.SeedSequence([self._seed, epoch, *map(int, anchor)]).generate_state(1)
                torch.default_generator.manual_seed(int(seed))
                for key, pictures in results.items():
                    pictures.append(transform(batch[key][row]))
        batch.update({key: torch.stack(pictures) for key, pictures in results.items()})


def make_dataloaders(
    trainer: Any,
    original: Any,
    settings: dict[str, Any],
    cfg: Any,
    dataset: RunDataset,
    eval_dataset: RunDataset | None,
    step: int,
    parallel_dims: Any,
) -> tuple[TrainingLoader, Any]:
    """After the trainer's module, its function of this name and epifeed's settings come that function's arguments."""
    from accelerate import PartialState

    loader = TrainingLoader(cfg, dataset, parallel_dims, PartialState().device, **settings)
    logging.info(
        f"epifeed reads {dataset.root} on {loader.threads} threads, with {loader.cache_bytes / 1e9:.1f} GB for pictures"
    )
    if isinstance(dataset.root, str) and loader.report()["disk_cache"] is None:
        logging.warning(
            "Pictures that are neither downloaded nor in memory are fetched in every epoch; "
            "give --epifeed.disk_cache=FOLDER"
        )
    if loader.calls_image_transforms:
        logging.warning(
            "These image transforms run in the training loop; --dataset.image_transforms.backend=gpu is faster"
        )
    if cfg.resume and step > 0:
        _resume(trainer, loader, cfg, step, parallel_dims)
    if eval_dataset is None:
        return loader, None

    # LeRobot's own function chooses the samples to evaluate, and accelerate deals them to the ranks.
    share = int(loader.cache_bytes * cfg.dataset.eval_split)
    eval_dataset.open(**{**settings, "cache_bytes": share})
    without_workers = copy.copy(cfg)
    without_workers.num_workers = 0
    _, eval_loader = original(without_workers, eval_dataset, eval_dataset, 0, parallel_dims)
    return loader, eval_loader


def _resume(trainer: Any, loader: Loader, cfg: Any, step: int, parallel_dims: Any) -> None:
    """A checkpoint holds no loader's state. The position follows from its step, batch size and number of ranks."""
    saved = trainer.load_training_metadata(cfg.checkpoint_path / trainer.TRAINING_STATE_DIR)
    batch_size = saved["batch_size"] or cfg.batch_size
    ranks = saved["dp_world_size"] or parallel_dims.dp_world_size
    state = loader.state_dict()
    reached = trainer.compute_sampler_state(step, state["samples"], batch_size, ranks)
    loader.load_state_dict({**state, "epoch": reached["epoch"], "position": reached["start_index"]})
    logging.info(f"Resuming data order at epoch {reached['epoch']}, sample {reached['start_index']}")
