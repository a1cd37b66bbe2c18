"""Medians and ratios, as Markdown and as a chart."""

from tests.benchmarks.contenders import ADAPTERS, US

OURS = (US, *ADAPTERS)

RATE = "appends/s"

COMPARED = {
    "Long open": ("Cold open of the long run", "ms"),
    "Long uncompacted": ("The same, never compacted", "ms"),
    "Long file": ("Its file after a clean close", "MB"),
    "W1": ("Awaited appends in memory, at 10,000 messages", RATE),
    "W2 held": ("Append, then read all 10,000", "ms"),
    "W2 request": ("A web request: open, append, read 10,000, close", "ms"),
    "W3": ("Stored appends, one session", RATE),
    "W4": ("Stored appends, 100 sessions", RATE),
    "W4 slow sync": ("The same, with 2 ms added to each sync", RATE),
    "W4 PostgreSQL": ("The same, on PostgreSQL", RATE),
    "W5": ("Cold open of 10,000 messages", "ms"),
    "W6": ("Fork of 10,000 messages", "ms"),
    "W6 stored": ("Growth of the file from that fork", "kB"),
    "W7": ("File size for 1,000 messages", "kB"),
}
_EDITS = {
    "shortened": "each result shortened",
    "rewound": "a rewind every 20",
    "offloaded": "each image offloaded",
}
ALONE = {
    "long memory": ("Memory of the long run, when open", "MB"),
    "long first use": ("Its first turn, render, `stats` and fork, together", "ms"),
    "long stall": ("The longest stall of the trio loop while it was written", "ms"),
    **{
        f"{work}_{edit}": (f"Time to {work} 30,000 messages against 10,000, with {words}", "x the time")
        for edit, words in _EDITS.items()
        for work in ("write", "replay")
    },
    "edited fork": (
        "The slowest fork of those, ten events before the end, against a plain log's",
        "x the time",
    ),
    "stream bytes": ("100 streams at 50 tokens a second: written for each token", "kB"),
    "stream cpu": ("CPU added for each token meanwhile", "µs"),
    "idle feeds": ("1,000 idle `host.follow` feeds, while another process writes", "% of a core"),
    "start sqlite": ("From `enqueue` in one process to the agent's start in another, on SQLite", "ms"),
    "start postgres": ("The same, on PostgreSQL", "ms"),
    "served turns": ("One-step turns on one host over 1,000 sessions, on SQLite", "turns/s"),
    "idle serve": ("An idle `serve` over 100,000 stored sessions", "% of a core"),
    **{
        f"{name} {kind}": (f"100,000 sessions on {database}: {title}", unit)
        for kind, database in (("sqlite", "SQLite"), ("postgres", "PostgreSQL"))
        for name, title, unit in (
            ("latest", "one user's 20 latest, with titles", "ms"),
            ("latest growth", "the same, against a tenth of the store", "x the time"),
            ("search one", "a common word, within one user", "ms"),
            ("search rare", "a rare word, in all", "ms"),
            ("catch up", "catching the index up", "messages/s"),
            ("held up", "the slowest append meanwhile", "ms"),
        )
    },
    "chunks": ("Chunks by `append_nowait`, stored, one session", RATE),
    "growth": ("Append and snapshot at 1,000,000 events, against 1,000", "x the time"),
    "session memory": ("Memory of an open session with one message", "kB"),
    "message memory": ("Memory of a message in a long log", "kB"),
    "observer": ("W1 with one observer, against none", "x the time"),
    "dead collector": ("W1 with telemetry to a dead collector, against an idle observer", "x the time"),
    "dead collector memory": ("Extra memory for each append meanwhile", "bytes"),
    "many: create": ("Creating 10,000 sessions on SQLite, one by one, all kept open", "s"),
    "many: append": ("One stored append to each of them, all at once", "s"),
    "many: leave": ("Leaving the host with all of them open", "s"),
    "long open": ("Cold open of 100,000 messages", "ms"),
    "stall": ("The longest stall of the trio loop meanwhile", "ms"),
    "stall: gc": ("The longest pass of Python's garbage collector meanwhile", "ms"),
    "render openai_chat": ("Rendering 10,000 messages for Chat Completions", "ms"),
    "render openai_responses": ("The same for Responses", "ms"),
    "render anthropic": ("The same for Anthropic", "ms"),
    "follower": ("From an append to a follower in another process, on PostgreSQL", "ms"),
    "failover": ("From an owner's SIGKILL to its successor's first append, on PostgreSQL", "ms"),
}


def advantage(figure, ours, theirs):
    """Above 1 when we are ahead. None when our figure is nothing at all."""
    if COMPARED[figure][1] == RATE:
        return ours / theirs
    return theirs / ours if ours else None


def ratios(medians):
    """For each figure, our advantage over each peer."""
    return {
        figure: {peer: advantage(figure, row[US], value) for peer, value in row.items() if peer not in OURS}
        for figure in COMPARED
        if US in (row := medians.get(figure, {}))
    }


def _number(value):
    return "" if value is None else f"{float(f'{value:.3g}'):,.10g}"


def _table(heading, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def markdown(medians, contenders):
    compared, adapted, alone = [], [], []
    contenders = [name for name in contenders if name not in ADAPTERS]
    for figure, over in ratios(medians).items():
        title, unit = COMPARED[figure]
        least = min(filter(None, over.values()), default=None)
        cells = [_number(medians[figure].get(name)) for name in contenders]
        compared.append(
            [
                f"{figure.split()[0]}. {title} ({unit})".removeprefix("Long. "),
                *cells,
                _number(least) + "x" * bool(least),
            ]
        )
        for name in ADAPTERS:
            if (ours := medians[figure].get(name)) and (theirs := medians[figure].get("openai-agents")):
                figures = _number(ours), _number(theirs), f"{_number(advantage(figure, ours, theirs))}x"
                adapted.append([f"{title} ({unit})", f"`{name}`", *figures])
    for figure, (title, unit) in ALONE.items():
        alone += [[title, f"{_number(value)} {unit}"] for value in medians.get(figure, {}).values()]
    tables = [
        _table(["", *contenders, "Against the best peer"], compared),
        _table(["", "Adapter", "Ours", "`SQLiteSession`", "Ratio"], adapted),
        _table(["", US], alone),
    ]
    return "\n\n".join(tables)


def draw(medians, path):
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    figures = [figure for figure in COMPARED if figure in medians and figure != "W6 stored"]
    chart, panels = pyplot.subplots((len(figures) + 1) // 2, 2, figsize=(11, len(figures) + 1), squeeze=False)
    for panel in panels.flat[len(figures) :]:
        panel.remove()
    for figure, panel in zip(figures, panels.flat, strict=False):
        (title, unit), row = COMPARED[figure], {n: v for n, v in medians[figure].items() if n not in ADAPTERS}
        bars = panel.barh(
            list(row), list(row.values()), color=["#1f6feb" if n in OURS else "#afb8c1" for n in row]
        )
        panel.bar_label(bars, list(map(_number, row.values())), padding=3, fontsize=9)
        better = "more" if unit == RATE else "less"
        panel.set_title(f"{title}\n{unit}: {better} is better", loc="left", fontsize=10)
        panel.invert_yaxis()
        panel.margins(x=0.15)
        panel.set_xticks([])
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    chart.tight_layout()
    chart.savefig(path, dpi=90)
