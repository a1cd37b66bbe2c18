"""Runs us beside the peers, each in a process of its own, taking turns: python -m tests.benchmarks"""

import argparse
import json
import os
import platform
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from tests.benchmarks import alone, compared, report
from tests.benchmarks.contenders import ADAPTERS, CONTENDERS, US
from tests.support.cluster import BINARIES, Cluster

NO_CALLS_HOME = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "DO_NOT_TRACK": "1",
}


class Arena(ExitStack):
    def __init__(self, scale):
        super().__init__()
        self._scale = scale
        self._processes = {}

    def __enter__(self):
        self._folder = self.enter_context(tempfile.TemporaryDirectory())
        self._postgres = os.environ.get("TETHER_TEST_POSTGRES") or (
            BINARIES and self.enter_context(Cluster()).url
        )
        return self

    def _start(self, name, slow_sync):
        environment = {**os.environ, **NO_CALLS_HOME}
        if slow_sync:
            library = environment["LD_PRELOAD"] = f"{self._folder}/slow_sync_{len(self._processes)}.so"
            subprocess.run(
                ["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("slow_sync.c")], check=True
            )
        command = [sys.executable, "-m", "tests.benchmarks.contestant", name, self._folder, str(self._scale)]
        command.append(self._postgres or "")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return self.enter_context(subprocess.Popen(command, env=environment, text=True, **pipes))

    def run(self, name, workload):
        # A workload with no peer has a process to itself, or the heap that one leaves would slow the next.
        key = name, workload if workload in (compared.w4_slow_sync, *alone.WORKLOADS) else None
        if key not in self._processes:
            self._processes[key] = self._start(name, workload is compared.w4_slow_sync)
        print(workload.__name__, file=self._processes[key].stdin, flush=True)
        return json.loads(
            self._processes[key].stdout.readline() or sys.exit(f"{name} failed in {workload.__name__}")
        )


def enters(name, workload):
    if workload in alone.WORKLOADS:
        return name == US
    return name not in ADAPTERS or workload in compared.FOR_THE_ADAPTER


def main():
    workloads = {workload.__name__: workload for workload in compared.WORKLOADS + alone.WORKLOADS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-c", "--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("-w", "--workloads", nargs="+", choices=workloads, default=list(workloads))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="below 1, only to see that it works")
    parser.add_argument("--json", type=Path, help="write the samples, medians and ratios here")
    parser.add_argument("--chart", type=Path, help="draw a PNG here")
    options = parser.parse_args()

    samples = defaultdict(lambda: defaultdict(list))
    with Arena(options.scale) as arena:
        for workload in map(workloads.get, options.workloads):
            print(workload.__name__, end=" ", file=sys.stderr, flush=True)
            for name in options.contenders * options.rounds:
                for figure, value in (arena.run(name, workload) if enters(name, workload) else {}).items():
                    samples[figure][name].append(value)
    medians = {
        figure: {name: statistics.median(row[name]) for name in row} for figure, row in samples.items()
    }
    versions = {"Python": platform.python_version(), "SQLite": sqlite3.sqlite_version}
    versions |= {
        package: version(package) for name in options.contenders for package in CONTENDERS[name].packages
    }
    print(f"\n{report.markdown(medians, options.contenders)}\n")
    print(", ".join(map(" ".join, versions.items())))
    if options.json:
        results = {
            "versions": versions,
            "medians": medians,
            "ratios": report.ratios(medians),
            "samples": samples,
        }
        options.json.write_text(json.dumps(results, indent=2))
    if options.chart:
        report.draw(medians, options.chart)


if __name__ == "__main__":
    main()
