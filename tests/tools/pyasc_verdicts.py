"""Prints, as JSON, why real pyasc refuses each script in a folder; null if it does not."""

import json
import multiprocessing
import runpy
import shutil
import sys
from functools import partial
from pathlib import Path

from asc.runtime import compiler, config


class Translated(BaseException):
    """pyasc has made its C++, which is as far as it can go without the vendor's toolkit."""


def stop(*args, **kwargs):
    raise Translated


def attempt(launch, answers):
    try:
        launch()
    except Translated:
        answers.send(None)
    except Exception as error:
        answers.send(f"{type(error).__name__}: {error}"[-400:])
    else:
        answers.send("no kernel was launched")


def verdict(launch):
    """In a fork, because some kernels crash pyasc's passes."""
    inbox, answers = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=attempt, args=(launch, answers))
    child.start()
    child.join()
    return inbox.recv() if inbox.poll() else f"crashed with status {child.exitcode}"


def launch_script(path):
    runpy.run_path(str(path))["launch"]()


shutil.which = lambda name: sys.executable
compiler.Compiler.run_compilation = stop
compiler.get_soc_version = lambda: config.Platform.Ascend910B1
scripts = {path.stem: partial(launch_script, path) for path in Path(sys.argv[1]).glob("*.py")}
print(json.dumps({name: verdict(launch) for name, launch in scripts.items()}))
