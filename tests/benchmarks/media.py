"""What a screenshot at each step costs, on SQLite: python -m tests.benchmarks.media"""

import argparse
import base64
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trio

import tether_actors as ta

PICTURE_BYTES = 1_000_000


def _peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


async def _take_screenshot(session, number):
    data = base64.b64encode(random.Random(number).randbytes(PICTURE_BYTES)).decode()
    call = ta.ToolCall(f"call-{number}", "screenshot", "{}")
    await session.add(ta.Message.assistant(call), ta.Message.tool(call.id, ta.Media("image/png", data=data)))
    await session.offload_media(keep=2)


async def _write(path, count):
    async with ta.open_host(path) as host, await host.create(name="run") as session:
        before = _peak_megabytes()
        for number in range(count):
            await _take_screenshot(session, number)
        return {"megabytes": _peak_megabytes() - before}


async def _open(path, count):
    async with ta.open_host(path) as host:
        before, began = _peak_megabytes(), time.perf_counter()
        async with await host.open("run") as session:
            messages = await session.messages()
            measured = {"megabytes": _peak_megabytes() - before, "seconds": time.perf_counter() - began}
    pictures = [message.tool_result.content[0] for message in messages if message.role == "tool"]
    assert [bool(picture.data) for picture in pictures] == [False] * (count - 2) + [True] * 2
    return measured


async def _repeat(path, count):
    async with ta.open_host(path) as host, await host.fork("run") as fork:
        for number in range(min(count, 20)):
            await _take_screenshot(fork, number)
    return {}


PARTS = {"write": _write, "open": _open, "repeat": _repeat}


def _in_a_new_process(part, path, count):
    command = [sys.executable, "-m", "tests.benchmarks.media", "--part", part, "--path", path, str(count)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def _measure(count):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "agents.db")
        written = _in_a_new_process("write", path, count)
        opens = [_in_a_new_process("open", path, count) for _ in range(3)]
        size = path.stat().st_size
        _in_a_new_process("repeat", path, count)
        added = path.stat().st_size - size
    seconds = min(each["seconds"] for each in opens)
    print(f"{count:,} screenshots of 1 MB, of which the model sees two")
    print(f"  Memory to open: {max(each['megabytes'] for each in opens):.1f} MB")
    print(f"  Time to open: {1000 * seconds:.1f} ms")
    print(f"  The writer's growth: {written['megabytes']:.1f} MB")
    print(f"  The file, against the pictures: {size / (count * PICTURE_BYTES):.3f}x")
    print(f"  A fork that repeats {min(count, 20)} of them adds {added / 1000:.0f} kB")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[200, 2000])
    parser.add_argument("--part", choices=PARTS, help=argparse.SUPPRESS)
    parser.add_argument("--path", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.part:
        print(json.dumps(trio.run(PARTS[options.part], options.path, options.counts[0])))
        return
    times = [_measure(count) for count in options.counts]
    print(f"Time to open {options.counts[-1]:,}, against {options.counts[0]:,}: {times[-1] / times[0]:.1f}x")


if __name__ == "__main__":
    main()
