"""The `mmsam-geo` command. Command modules import the library inside their functions, so `--help` is quick."""

import atexit
import gc
import io
import logging
import sys
from importlib import import_module
from typing import Any

import click

from mmsam_geo.errors import InputError, refused

COMMANDS = (
    "segment",
    "update",
    "train",
    "evaluate",
    "heights",
    "images",
    "align",
    "rasterize",
    "info",
    "demo",
    "serve",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name) if cmd_name in COMMANDS else None

    def main(self, *arguments: Any, **options: Any) -> Any:
        # On Windows a redirected stream has the local code page, which lacks many letters of names and paths.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        # On Windows Click would expand even a quoted pattern, such as --dsm "dsm/*.tif", into several arguments.
        options["windows_expand_args"] = False
        # Otherwise the garbage collector walks the libraries' objects many times as they load, and again at exit.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        return super().main(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            if error.filename is None:
                raise
            raise click.ClickException(str(refused(error.filename, error))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="mmsam-geo")
def main() -> None:
    """Building footprints from orthophotos, LiDAR, DSMs, SAR and hyperspectral data."""
    logger = logging.getLogger("mmsam_geo")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
