"""The recipes of docs/guides/rdt.md."""

from support.manual import EXAMPLES
from support.writers.lerobot import write_lerobot
from support.writers.rdt import write_project

DIGEST = "8ebbb5cde7e446eb49da1a506df1c08f2024d39519eb758818dfa8a9757faf81"


def write_inputs(folder):
    """The page's datasets and recipes. `DIGEST` is that of `small.toml`, which has all cameras, small, and no text."""
    write_project(folder)
    write_lerobot(folder / "lerobot")
    aloha = (EXAMPLES / "aloha.toml").read_text()
    lerobot = (EXAMPLES / "rdt_lerobot.toml").read_text()
    (folder / "aloha.toml").write_text(aloha)
    (folder / "lerobot.toml").write_text(lerobot)
    camera = aloha[aloha.index("[fields.cam_high]") :]
    full = aloha.replace("[fields.input_ids]", "[fields.task]")
    full += "".join(camera.replace("cam_high", name) for name in ["cam_right_wrist", "cam_left_wrist"])
    small = full.replace("[384, 384]", "[37, 37]").replace("brighten", "prescale = 42\nbrighten")
    (folder / "small.toml").write_text(small)
    return folder
