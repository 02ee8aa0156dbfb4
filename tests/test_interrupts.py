"""However and whenever the command is stopped, it ends at once and leaves nothing behind."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import commonroad_xml, python

from routegym.scenarios import write_pack

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks at processes through /proc")

MODULE = [sys.executable, "-m", "routegym"]
SCRIPT = [str(Path(sys.executable).with_name("routegym"))]
STOPPED = (130, "routegym: interrupted\n")


@contextlib.contextmanager
def running(*command, cwd=None):
    """A command in a process group of its own, as a terminal starts it."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # an ignored signal would be inherited
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=cwd, start_new_session=True
    )
    signal.signal(signal.SIGINT, handler)
    with process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def stop(process, number=signal.SIGINT):
    """The exit status and errors. Workers hold the pipe of errors too, so this returns once all have ended."""
    os.killpg(process.pid, number)
    _, errors = process.communicate(timeout=20)
    return process.returncode, errors


def workers(process):
    return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


@pytest.mark.parametrize("command", [MODULE, SCRIPT], ids=["module", "script"])
@pytest.mark.parametrize("library", ["numpy", "jaxlib"])
def test_ctrl_c_during_imports(command, library):
    with running(*command, "rollout", "--episodes", "5000") as process:
        wait_until(lambda: library in Path(f"/proc/{process.pid}/maps").read_text())
        assert stop(process) == STOPPED


@pytest.mark.parametrize(
    "work",
    [
        "gc.callbacks.append(lambda *_: (print(flush=True), time.sleep(60))); gc.collect(); time.sleep(60)",
        "print(flush=True); hashlib.pbkdf2_hmac('sha256', b'', b'', 10**9)",  # minutes in one call, as when compiling
    ],
    ids=["in a collector's callback", "in compiled code"],
)
def test_ctrl_c_where_python_cannot_raise(work):
    code = f"import gc, hashlib, time\nfrom routegym import cli\ndef work(_): {work}\ncli._rollout = work\ncli.main()"
    with running(sys.executable, "-c", code, "rollout") as process:
        process.stdout.readline()
        time.sleep(0.1)
        assert stop(process) == STOPPED


@pytest.fixture
def endless(tmp_path, generated):
    """A folder with an old pack, and a source whose reading never ends."""
    write_pack(generated[:1], tmp_path / "a.pack")
    (tmp_path / "a.xml").write_text(commonroad_xml(), "utf-8")
    os.mkfifo(tmp_path / "b.xml")
    return tmp_path


@contextlib.contextmanager
def being_read(pipe):
    """Wait until a process reads a named pipe, and keep it waiting."""
    opened = []

    def has_reader():
        with contextlib.suppress(OSError):
            opened.append(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
        return opened

    wait_until(has_reader)
    try:
        yield
    finally:
        os.close(opened[0])


@pytest.mark.parametrize("moment", ["workers start", "a worker is stuck"])
@pytest.mark.parametrize(
    ("number", "expected"),
    [(signal.SIGINT, STOPPED), (signal.SIGTERM, (143, STOPPED[1])), (signal.SIGKILL, (-9, ""))],
    ids=["SIGINT", "SIGTERM", "SIGKILL"],
)
def test_a_stopped_pack_leaves_no_worker_and_no_file(endless, moment, number, expected):
    before = (endless / "a.pack").read_bytes()
    with running(*SCRIPT, "pack", ".", "--out", "a.pack", "--workers", "2", cwd=endless) as process:
        wait_until(lambda: workers(process))
        with being_read(endless / "b.xml") if moment == "a worker is stuck" else contextlib.nullcontext():
            assert stop(process, number) == expected
    assert sorted(os.listdir(endless)) == ["a.pack", "a.xml", "b.xml"]
    assert (endless / "a.pack").read_bytes() == before


def test_a_worker_that_is_killed_is_an_error_that_names_its_file(endless):
    with running(*MODULE, "pack", "b.xml", "a.xml", "--out", "a.pack", "--workers", "2", cwd=endless) as process:
        with being_read(endless / "b.xml"):
            for pid in workers(process):
                os.kill(pid, signal.SIGKILL)
            _, errors = process.communicate(timeout=20)
        assert errors == "routegym: error: b.xml: the process that was reading it ended with status -9\n"


def test_a_program_that_imports_routegym_keeps_its_keyboard_interrupt(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "__init__.py").write_text("import routegym")
    (tmp_path / "mine" / "__main__.py").write_text("import signal; print(signal.getsignal(signal.SIGTERM).name)")
    assert python("-m", "mine", "routegym", cwd=tmp_path) == "SIG_DFL\n"
