"""Times the epochs of one train command's loader, in a process of its own. `lerobot_train.py` starts it."""

import json
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

import draccus
import numpy as np
from lerobot.configs.train import TrainPipelineConfig
from lerobot.distributed import ParallelDims, make_accelerator
from lerobot.scripts import lerobot_train as trainer

SPECIMENS = 4


def time_epoch(loader: Any, start: float) -> tuple[float, list[int]]:
    """Returns the seconds since `start`, and the rows that came."""
    rows = [row for batch in loader for row in batch["index"].tolist()]
    return perf_counter() - start, rows


def specimens(loader: Any, rows: list[int]) -> dict[str, Any]:
    """The tensors of a few samples, which include the first and the last, as those are padded."""
    wanted = {rows[place] for place in np.linspace(0, len(rows) - 1, SPECIMENS, dtype=int)}
    return {
        f"{key} of row {row}": values[place].numpy().copy()
        for batch in loader
        for place, row in enumerate(batch["index"].tolist())
        if row in wanted
        for key, values in batch.items()
        if not isinstance(values, list)
    }


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    if job["epifeed"] is not None:
        from epifeed.compat.lerobot._seam import attach

        attach(job["epifeed"])
    cfg = draccus.parse(TrainPipelineConfig, args=job["flags"])
    accelerator = make_accelerator(cfg)
    ranks = ParallelDims.from_config(cfg.parallelism, accelerator.num_processes, accelerator.device.type)

    opening = perf_counter()
    loader, _ = trainer.make_dataloaders(cfg, *trainer.make_train_eval_datasets(cfg), 0, ranks)
    loader = accelerator.prepare(loader)
    seconds, rows = time_epoch(loader, opening)
    later: list[float] = []
    while not later or sum(later) < job["seconds"]:
        later.append(time_epoch(loader, perf_counter())[0])

    rates = {"first": len(rows) / seconds, "later": len(rows) * len(later) / sum(later)}
    (folder / "rates.json").write_text(json.dumps(rates))
    if job["keeps_specimens"]:
        rows.sort()
        np.savez(folder / "specimens.npz", **{"the epoch's rows": np.array(rows)}, **specimens(loader, rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
