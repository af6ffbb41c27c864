"""The `stream-ad` program. Commands import what is heavy inside their function, so that help is quick."""

import io
import os
import sys
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from stream_ad.cli.terminal import say
from stream_ad.errors import UserError
from stream_ad.threads import configure_threads

COMMANDS = (
    "demo",
    "run",
    "replay",
    "train",
    "init",
    "check",
    "produce",
    "alerts",
    "console",
    "label",
    "skip",
    "schema",
    "precompile",
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"stream-ad {version('stream-ad')}")
        raise typer.Exit


def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Streaming anomaly detection on Kafka: what is unusual, how unusual, and why."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_program,
        add_completion=False,
        pretty_exceptions_enable=False,  # they would print local variables, secrets among them
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name in COMMANDS:
        app.command(name)(import_module(f"stream_ad.cli.{name}").command)
    return app


def main(arguments: list[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else arguments
    configure_threads()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a locale may lack the characters in the data
    try:
        status = build_app()(arguments or ["--help"], prog_name="stream-ad", standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except (KeyboardInterrupt, typer.Abort):
        status = 130
    except UserError as error:
        status = _refuse(str(error))
    except OSError as error:
        status = _refuse(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except typer.TyperException as error:
        status = _refuse(error.format_message())
    sys.exit(status or 0)


def _refuse(cause: str) -> int:
    say(f"error: {cause}")
    return 2
