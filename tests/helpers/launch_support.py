"""Scripts that the tests of launchers steer, and what they must not give away."""

import json
from contextlib import suppress

import psutil

# Each line of input is an expression, and each line of output its value or its error.
STEERED = """
import json, os, sys
from adryad import settings
from support import eventually, meet, sign

def gated(number):
    sign(".")
    eventually(lambda: os.path.exists("go"))
    return number

def size():
    return settings.in_force().workers, settings.in_force().memory

for line in sys.stdin:
    try:
        print(json.dumps(eval(line)), flush=True)
    except ad.AdryadError as error:
        print(json.dumps(f"{type(error).__name__}: {error}"), flush=True)
"""


def tell(script, expression):
    print(expression, file=script.stdin, flush=True)


def answer(script):
    line = script.stdout.readline()
    assert line, script.stderr.read()
    return json.loads(line)


def ask(script, expression):
    tell(script, expression)
    return answer(script)


def command_lines(processes):
    lines = []
    for each in processes:
        with suppress(psutil.NoSuchProcess):
            lines += each.cmdline()
    return " ".join(lines)


def tokens_of(processes):
    tokens = set()
    for each in processes:
        with suppress(psutil.NoSuchProcess):  # A launcher's calls of its scheduler come and go.
            tokens.add(each.environ().get("ADRYAD_TOKEN"))
    return tokens - {None}
