"""The group of commands, and what becomes of their errors."""

import errno
import importlib
import sys
from typing import Any, NoReturn

import click

import tether_actors as ta
from tether_actors.cli import terminal
from tether_actors.cli.command import Exit, explain

# Imported only when they are run, so that `ls` does not pay for the file formats.
_MODULES = {
    "ls": "listing",
    "tree": "listing",
    "stats": "listing",
    "search": "finding",
    "label": "finding",
    "show": "showing",
    "tail": "showing",
    "approve": "steering",
    "deny": "steering",
    "answer": "steering",
    "stop": "steering",
    "retry": "steering",
    "budget": "steering",
    "view": "view",
    "web": "web",
    "trace": "tracing",
    "verify": "verifying",
    "export": "exporting",
    "import": "importing",
    "fork": "forking",
    "rm": "forgetting",
    "prune": "forgetting",
    "erase-text": "forgetting",
    "upgrade": "upgrading",
}
_EXITS = {
    ta.ArgumentError: Exit.USAGE,
    ta.SessionNotFoundError: Exit.NO_SESSION,
    ta.CorruptSessionError: Exit.DAMAGE,
    ta.SessionBusyError: Exit.BUSY,
}


def _refuse(ctx: click.Context, error: click.UsageError) -> NoReturn:
    terminal.error(f"{error.format_message()} See '{(error.ctx or ctx).command_path} --help'.")
    ctx.exit(Exit.USAGE)


def _is_closed_pipe(error: Exception) -> bool:
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None and not sys.stdout.isatty()  # Windows has no better word for it.
    return isinstance(error, BrokenPipeError)


def _exit_code(error: Exception) -> Exit:
    for kind, code in _EXITS.items():
        if isinstance(error, kind):
            return code
    return Exit.FAILURE


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"{__package__}.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name.replace('-', '_')}_command")
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except (click.NoSuchOption, click.BadOptionUsage) as error:
            _refuse(ctx, error)

    def invoke(self, ctx: click.Context) -> Any:
        terminal.prepare_streams()
        try:
            return super().invoke(ctx)
        except (KeyboardInterrupt, click.Abort):
            ctx.exit(Exit.INTERRUPTED)
        except click.UsageError as error:
            _refuse(ctx, error)
        except (ta.TetherError, OSError) as error:
            if _is_closed_pipe(error):
                raise BrokenPipeError(errno.EPIPE, "the pipe is closed") from error  # click leaves quietly.
            terminal.error(explain(error))
            ctx.exit(_exit_code(error))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tether-actors")
def app() -> None:
    """See, steer and move the sessions of a store.

    STORE is a SQLite file or a postgresql:// URL. SESSION is a name, an id, or a unique part of one.
    """
