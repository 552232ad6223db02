import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress


def shell(*words, **options):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextmanager
def serving(*words, **options):
    """A process, which is ended afterwards with those that it started."""
    with subprocess.Popen(list(map(str, words)), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_for(condition, seconds=90):
    end = time.monotonic() + seconds
    while True:
        try:
            result = condition()
            assert result
            return result
        except (AssertionError, OSError):
            if time.monotonic() > end:
                raise
            time.sleep(0.3)


def listens(port):
    with socket.create_connection(("127.0.0.1", port)):
        return True
