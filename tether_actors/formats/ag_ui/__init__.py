"""A session's events as those of AG-UI, which stock chat front ends draw."""

from tether_actors.formats.ag_ui._encoder import Encoder
from tether_actors.formats.ag_ui._interrupts import Decision, decisions

__all__ = ["Decision", "Encoder", "decisions"]
