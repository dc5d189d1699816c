import json
import subprocess
import sys
import time


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def python(*arguments):
    """Seconds for a whole process, and what it printed."""
    command = [sys.executable, *map(str, arguments)]
    seconds, done = timed(lambda: subprocess.run(command, capture_output=True, text=True))
    assert not done.returncode, done.stderr
    return seconds, done.stdout


def command(*arguments):
    seconds, printed = python("-m", "workbench", *arguments, "--json")
    return seconds, json.loads(printed)
