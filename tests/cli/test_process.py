"""What only a real process shows: a terminal, a closed pipe, and all that goes to stderr."""

import contextlib
import os
import pty
import subprocess
import sys
from pathlib import Path

import sorus

SORUS = [sys.executable, "-m", "sorus"]


def test_version_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "sorus", "--version"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == f"sorus {sorus.__version__}\n"
    assert "numpy" not in done.stderr


def test_an_error_is_one_line():
    done = subprocess.run([*SORUS, "run", "lost.onnx"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "error: 'lost.onnx' does not exist\n"


def test_a_warning_is_one_line_and_a_pipe_gets_no_progress(net, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("SORUS_CACHE_DIR", "file/cache")
    done = subprocess.run([*SORUS, "run", "net.onnx"], capture_output=True, text=True, check=True)
    (line,) = done.stderr.splitlines()
    assert line.startswith("warning: Sorus can't write to its cache")


def test_a_terminal_gets_progress(net, monkeypatch):
    monkeypatch.setenv("SORUS_CACHE_DIR", "cache")
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*SORUS, "run", "net.onnx"], stdout=subprocess.PIPE, stderr=terminal
    ) as p:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:
            while piece := file.read(4096):
                shown += piece
        printed = p.stdout.read()
    assert p.returncode == 0
    assert b"generating code" in shown
    assert b"float32[1, 3]" in printed
    assert b"\x1b" not in printed


def test_a_closed_pipe_ends_the_command_quietly(cli, net):
    cli("run", "net.onnx")
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*SORUS, "run", "net.onnx"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
