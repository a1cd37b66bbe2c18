"""Served turns, beside DBOS: python -m tests.benchmarks.turns

Each round of each contender has a new process and a new database. Both sides sync every write of a run.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import uuid

import psycopg

from tests.benchmarks.turns import course, distance
from tests.support.cluster import Cluster

CONTENDERS = ["tether, trio", "tether, asyncio", "tether, Agent", "DBOS, async", "DBOS, threads"]
STORES = ["SQLite", "PostgreSQL", "PostgreSQL + 1 ms"]


@contextlib.contextmanager
def new_place(store, cluster):
    if store == "SQLite":
        with tempfile.TemporaryDirectory() as folder:
            yield f"{folder}/turns.db"
        return
    name = f"turns_{uuid.uuid4().hex}"
    with psycopg.connect(cluster.url, autocommit=True) as server, contextlib.ExitStack() as stack:
        server.execute(f"CREATE DATABASE {name}")
        stack.callback(server.execute, f"DROP DATABASE {name} WITH (FORCE)")
        port = stack.enter_context(distance.distant(cluster.port)) if "ms" in store else cluster.port
        yield cluster.url.replace(f":{cluster.port}/postgres", f":{port}/{name}")


def figures_of(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return json.loads(output.splitlines()[-1])


def compare(options, cluster):
    print(
        "| Store | | Turns a second | CPU for a turn (ms) | A lone turn starts (ms) |\n|---|---|---|---|---|"
    )
    for store in options.stores:
        rounds = {contender: [] for contender in options.contenders}
        for contender in options.contenders * options.rounds:
            with new_place(store, cluster) as place:
                job = {
                    "contender": contender,
                    "role": "worker",
                    "place": place,
                    "turns": options.turns,
                    "lone": options.lone,
                }
                rounds[contender].append(figures_of(course.start(job, stdout=subprocess.PIPE)))
        for contender, results in rounds.items():
            rate, cpu, lone = (statistics.median(each[name] for each in results) for name in results[0])
            print(f"| {store} | {contender} | {rate:.0f} | {cpu:.1f} | {lone:.1f} |", flush=True)


def cpu_in_a_crowd(workers, turns, cluster):
    """The workers' CPU for each turn, while another process produces."""
    with new_place("PostgreSQL", cluster) as place:
        job = {"contender": CONTENDERS[0], "role": "crowd", "place": place, "turns": turns}
        crowd = [course.start(job, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(workers)]
        for process in crowd:
            process.stdout.readline()
        figures_of(course.start(job | {"role": "producer"}, stdout=subprocess.PIPE))
        results = list(map(figures_of, crowd))
    assert sum(each["turns"] for each in results) == turns
    return 1e3 * sum(each["cpu"] for each in results) / turns


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-c", "--contenders", nargs="*", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("-s", "--stores", nargs="*", choices=STORES, default=STORES)
    parser.add_argument("--crowds", nargs="*", type=int, default=[1, 4], help="numbers of workers")
    parser.add_argument("--turns", type=int, default=300)
    parser.add_argument("--lone", type=int, default=15)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job is not None:
        os.environ["DO_NOT_TRACK"] = "1"
        if options.job["contender"].startswith("DBOS"):
            from tests.benchmarks.turns.dbos_peer import run
        else:
            from tests.benchmarks.turns.ours import run
        figures = run(options.job)
        if options.job["role"] != "lone producer":
            print(json.dumps(figures))
        return
    with Cluster() as cluster:
        compare(options, cluster)
        for workers in options.crowds:
            cpu = statistics.median(
                cpu_in_a_crowd(workers, 5 * options.turns, cluster) for _ in range(options.rounds)
            )
            print(f"CPU for a turn with {workers} worker(s) on one PostgreSQL: {cpu:.2f} ms")


if __name__ == "__main__":
    main()
