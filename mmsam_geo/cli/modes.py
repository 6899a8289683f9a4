"""Commands that can take something else in place of a scene's sources."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

if TYPE_CHECKING:
    from mmsam_geo.frames.dataset import Dataset

Command = Callable[..., Any]

side_option = click.option(
    "--side", default=1024, show_default=True, help="Pixels to scale each image's longer side to. Less is quicker."
)


def mode(switch: str, action: Command, own: tuple[str, ...] = (), shared: tuple[str, ...] = ()) -> Command:
    """With the option `switch`, run `action` on its `own` and `shared` options. No option is ever ignored."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def choose(**options: Any) -> Any:
            if options[switch] is None:
                _refuse(own, f"needs --{switch}")
                return command(**{name: value for name, value in options.items() if name not in (switch, *own)})
            taken = (switch, *own, *shared)
            _refuse(tuple(name for name in options if name not in taken), f"does not go with --{switch}")
            return action(**{name: options[name] for name in taken})

        return choose

    return decorate


def named_dataset(text: str) -> "Dataset":
    name, _, folder = text.partition("=")
    if not folder:
        raise click.BadParameter(f"{text} is not NAME=FOLDER, such as mfnet=ir_seg_dataset.", param_hint="--dataset")
    from mmsam_geo.training.datasets.catalogue import open_dataset

    return open_dataset(name, folder)


def _refuse(names: tuple[str, ...], reason: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{option.opts[-1]} {reason}. Leave it out.")
