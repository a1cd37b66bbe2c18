"""Making short logs behave as long ones do: with many pieces, marks, checkpoints and pages."""

from tether_actors.log.fold import checkpoint, journal, nodes, saved, segments
from tether_actors.log.values import pages
from tether_actors.runtime.actor import actor
from tether_actors.runtime.reading import loading
from tether_actors.stores.sql import records


def shrink(monkeypatch):
    for module in (pages, segments, records, actor):
        monkeypatch.setattr(module, "PAGE_RECORDS", 8)
    for module in (nodes, saved):
        monkeypatch.setattr(module, "PIECE_SIZE", 3)
    monkeypatch.setattr(journal, "_MARK_INTERVAL", 2)
    monkeypatch.setattr(checkpoint, "_LAG", 1)
    monkeypatch.setattr(loading, "_FEW_EVENTS", 2)
