"""`workbench list`."""

import textwrap

from workbench.cli import arguments as a
from workbench.cli.output import say, say_json, say_table


def catalogue(as_json: a.Json = False) -> None:
    """List the built-in models and the hardware presets.

    The JSON has `models` and `presets`, as lists of names.
    """
    from workbench.hardware import load_hardware, preset_names
    from workbench.model import zoo

    if as_json:
        say_json({"models": zoo.names(), "presets": preset_names()})
        return
    say("Models")
    say(textwrap.fill(", ".join(zoo.names()), 100, initial_indent="  ", subsequent_indent="  "))
    say("\nPresets")
    chips = {name: load_hardware(name) for name in preset_names()}
    say_table([name, chip.kind, textwrap.shorten(chip.description, 90)] for name, chip in chips.items())
