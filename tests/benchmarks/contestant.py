"""One contender's process. It runs each workload named on standard input, and answers with a line of JSON."""

import gc
import json
import logging
import sys
import tempfile
from functools import partial

import trio

from tests.benchmarks import alone, compared
from tests.benchmarks.contenders import CONTENDERS
from tests.benchmarks.measuring import Job


def main(name, folder, scale, postgres):
    contender, answers, sys.stdout = CONTENDERS[name], sys.stdout, sys.stderr
    logging.getLogger("tether_actors").addHandler(logging.NullHandler())
    workloads = {workload.__name__: workload for workload in compared.WORKLOADS + alone.WORKLOADS}
    for workload in map(str.strip, sys.stdin):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            job = Job(scratch, float(scale), postgres or None)
            if workloads[workload] in compared.WORKLOADS:
                figures = contender.run(partial(workloads[workload], contender, job))
            else:
                figures = trio.run(workloads[workload], job)
        gc.collect()
        print(json.dumps(figures), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
