"""The largest input of each kind, and how to go on past it."""

import re
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

import workbench
from docs.generator._markdown import table
from workbench.crossbar.compiler.limits import LIMITS

# Above each constant stands a comment: `# Limit: WHAT. Refused: HOW TO GO ON.`, or the same with `Unsupported:`.
_DECLARED = re.compile(r"^# Limit: (.+\n(?:# .+\n)*)(_?MAX_\w+) =", re.MULTILINE)
_PAST = {"Refused": "Refused", "Unsupported": "`unsupported`"}
_PACKAGES = {
    "Files": ("storage",),
    "Models": ("model", "ir", "analysis"),
    "Crossbar chips": ("hardware", "crossbar"),
    "Systolic chips and clusters": ("systolic", "cluster"),
    "Sweeps": ("search",),
}
_INTRODUCTION = """# Limits

Input past a limit is turned away before the time or memory is spent, with a message that says how to go on. *Refused*
means an `InputError`, and exit status 2 from a command. `unsupported` means a result with that status and a reason, so
a sweep goes on to its next design. Each [hardware field](hardware.md) has a range too.

A compressed file counts by its size when unpacked. A gzip file does not state that reliably, so it is measured as it is
read, and refused as soon as it is clearly too large.

A file within its limit may still be more than your computer can hold, and then a message says so. A program takes 20
bytes an instruction, and a JSON file's whole text is in memory while it is read, so keep large programs as `.pim`
files. [Performance](performance.md) says how time and memory grow."""


class Limit(NamedTuple):
    source: str  # as `crossbar.executable:MAX_INSTRUCTIONS`
    what: str
    most: str
    past: str
    advice: str


def limits() -> Iterator[Limit]:
    root = Path(workbench.__file__).parent
    for file in sorted(root.rglob("*.py")):
        module = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        for comment, name in _DECLARED.findall(file.read_text("utf-8")):
            what, past, advice = re.split(r"\. (Refused|Unsupported): ", comment.replace("\n# ", " ").strip())
            most = _number(resolve_name(f"workbench.{module}:{name}"), name.endswith("_BYTES"))
            yield Limit(f"{module}:{name}", what, most, _PAST[past], advice)
    for what, (count, advice) in LIMITS.items():
        most = _number(count, what.startswith("bytes"))
        yield Limit("crossbar.compiler.limits:LIMITS", f"When compiling, {what}", most, _PAST["Unsupported"], advice)


def _number(value: float, is_bytes: bool) -> str:
    if is_bytes:
        return f"{value / 2**30:.3g} GiB" if value >= 2**30 else f"{value / 2**20:.3g} MiB"
    whole = int(value)
    if whole >= 2**20 and whole.bit_count() == 1:
        return "2" + "".join("⁰¹²³⁴⁵⁶⁷⁸⁹"[int(digit)] for digit in str(whole.bit_length() - 1))
    return f"{whole:,}"


def page() -> str:
    titles = {package: title for title, packages in _PACKAGES.items() for package in packages}
    rows: dict[str, list[tuple[str, ...]]] = {title: [] for title in _PACKAGES}
    for limit in limits():
        rows[titles[limit.source.partition(".")[0]]].append(limit[1:])
    tables = (
        f"## {title}\n\n{table(['What', 'Limit', 'Past it', 'How to go on'], own)}" for title, own in rows.items()
    )
    return "\n\n".join([_INTRODUCTION, *tables])
