"""What the tests of the preview's page do to it, and compare it with."""

import functools
import shlex
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from support.processes import command

PIXELS = "canvas => [...canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data]"


@contextmanager
def hosting(folder):
    """Gives the address of a plain file server."""
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def digest(dataset, recipe, *arguments):
    return command("sample", dataset, "--recipe", recipe, *arguments).stdout.split()[-1]


def digest_of_shown_command(page):
    return command(*shlex.split(page.locator("#command").inner_text())[1:]).stdout.split()[-1]


def saved(tmp_path, text):
    (tmp_path / "edited.toml").write_text(text)
    return tmp_path / "edited.toml"


def sampled(tmp_path, dataset, recipe, *arguments):
    command("sample", dataset, "--recipe", recipe, "--out", tmp_path / "samples.npz", *arguments)
    return dict(np.load(tmp_path / "samples.npz"))


def pixels(canvas, channels=3):
    return np.reshape(canvas.evaluate(PIXELS), (int(canvas.get_attribute("height")), -1, 4))[..., :channels]


def editor(page):
    return page.get_by_role("textbox", name="Recipe")


def write_recipe(page, text):
    editor(page).focus()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(text)


def faulty_line(page):
    return page.locator(".cm-gutterElement.faulty")


def download(page, folder):
    with page.expect_download() as started:
        page.get_by_role("button", name="Save").click()
    path = folder / started.value.suggested_filename
    started.value.save_as(path)
    return path


def listed(page, number):
    """An episode's row in the list."""
    return page.locator("#episodes button").filter(has=page.locator(f"b:text-is('{number}')"))
