import json
import subprocess
import sys

from tests.benchmarks import report
from tests.benchmarks.contenders import ADAPTERS, US
from tests.support.outside import ROOT


def test_our_side_gives_every_figure_at_a_tiny_size(tmp_path, cluster, monkeypatch):
    monkeypatch.setenv("TETHER_TEST_POSTGRES", cluster.url)
    options = [
        "-c",
        US,
        ADAPTERS[0],
        "--rounds",
        "1",
        "--scale",
        "0.002",
        "--json",
        tmp_path / "results.json",
    ]
    subprocess.run([sys.executable, "-m", "tests.benchmarks", *options], cwd=ROOT, check=True)
    medians = json.loads((tmp_path / "results.json").read_text())["medians"]
    assert medians.keys() == report.COMPARED.keys() | report.ALONE.keys()
    assert medians["W4"].keys() == {US, ADAPTERS[0]}


def test_a_ratio_is_above_one_where_we_are_ahead():
    medians = {"W1": {US: 30, "peer": 10}, "W5": {US: 20, "peer": 10}}
    assert report.ratios(medians) == {"W1": {"peer": 3}, "W5": {"peer": 0.5}}
