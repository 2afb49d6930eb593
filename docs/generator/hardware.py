"""Every field of each kind of hardware, with its unit, range and default"""

from docs.generator._markdown import table
from workbench.hardware.base import Hardware, Knob
from workbench.hardware.loading import KINDS

_INTRODUCTION = """# Hardware fields

Set a field with a keyword of `load_hardware`, with `--set FIELD=VALUE`, or in [a file](../hardware.md#your-own-file).
The defaults are those of a file that gives only its `kind`, and [presets](presets.md) have values of their own. A
field under *Figures* that is `none` comes from the [component models](components.md). A *beat* is one access to a
memory, and a *flit* is what a link of the mesh carries at once."""


def page() -> str:
    return "\n\n".join([_INTRODUCTION, *(part for name, kind in KINDS.items() for part in _kind(name, kind))])


def _kind(name: str, kind: type[Hardware]) -> list[str]:
    defaults, knobs = kind(), kind.knobs()
    parts = [f"## Fields of `{name}`", f"[The manual](../{name}.md) says how these work together."]
    for rules in next((knob.choices or () for knob in knobs if knob.name == "rules"), ()):
        if unused := defaults.replace(rules=rules)._unused_knobs():
            parts.append(f"These have no effect under `rules: {rules}`: {', '.join(map(_shown, unused))}.")
    for group in dict.fromkeys(knob.group for knob in knobs):
        rows = [_row(knob, getattr(defaults, knob.name)) for knob in knobs if knob.group == group]
        parts += [f"### {group}", table(["Field", "Unit", "Values", "Default", "Meaning"], rows)]
    return parts


def _row(knob: Knob, default: object) -> list[str]:
    values = ", ".join(map(_shown, knob.choices or ())) or f"{_shown(knob.minimum)} to {_shown(knob.maximum)}"
    return [f"`{knob.name}`", knob.unit, values + ", `none`" * knob.optional, _shown(default), knob.description]


def _shown(value: object) -> str:
    return f"{value:,.15g}" if type(value) in (int, float) else f"`{str(value).lower()}`"
