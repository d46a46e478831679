"""The compiled component is loaded from the cache folder only if no other user can have written it."""

from support.processes import command


def test_an_entry_that_others_may_write_is_compiled_again(buffer, tmp_path, monkeypatch):
    monkeypatch.setenv("EPIFEED_CACHE_DIR", str(tmp_path))
    digest = command("sample", buffer).stdout.split()[-1]

    def entry_after_a_run():
        assert command("sample", buffer, "--engine", "wasm").stdout.split()[-1] == digest
        (entry,) = tmp_path.glob("component-*")
        return entry

    entry = entry_after_a_run()
    written = entry.stat()
    assert entry_after_a_run().stat().st_ino == written.st_ino
    entry.chmod(0o660)
    replaced = entry_after_a_run().stat()
    assert replaced.st_ino != written.st_ino
    assert oct(replaced.st_mode) == "0o100600"
