"""The recipes of docs/guides/spirl.md and docs/guides/vimpac.md."""

from support.manual import blocks
from support.writers.hdf5s import trajectory, write_spirl
from support.writers.lmdbs import videos, write_lmdb

DIGESTS = {
    "spirl": "ae89f520da32d2edfce30fe367843f2edc44f792e3055cde058221e54eb812b2",
    "vimpac": "01486cc738bed8d27c60bf24a173b2b042713d12feef971c2dd5a5cf9e703f8c",
}


def write_inputs(folder):
    """The pages' datasets and recipes."""
    for number in range(10):
        stored = trajectory(number, 14 + 3 * number, valid=11 + 3 * number, side=40)
        write_spirl(folder / f"rollouts/rollout_{number}.h5", [stored], chunks=4, compression="gzip")
    for variant, name in enumerate(["center", "flipped"]):
        records = videos([40, 3, 9, 25 + variant, 10, 1, 33, 12, 18], variant, grid=(16, 16))
        write_lmdb(folder / "tokens" / name, records, deflated=variant == 1)
    for page in DIGESTS:
        (folder / f"{page}.toml").write_text(blocks(f"docs/guides/{page}.md", "toml")[0])
    return folder
