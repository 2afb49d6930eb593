"""The Export tab: downloads, and the code that gives the same numbers."""

from pathlib import Path

import pandas as pd

from workbench import views
from workbench.core.display import escape
from workbench.provenance.commands import DESIGN_FILE
from workbench.search.designs import fields_of
from workbench.search.files.export import table_file
from workbench.storage.typesetting import SUFFIXES
from workbench.views.report import report_html
from workbench.widgets.controls import parts
from workbench.widgets.controls.browser import Markup
from workbench.widgets.panels import recipes
from workbench.widgets.panels.paper import PaperFigures
from workbench.widgets.state.session import OF_TAB, Session

_FORMATS = ("csv", "parquet")
_RECORDS = {"Design": "result-record.txt", "Sweep": "sweep-record.txt"}
_BUTTON = '<button class="wb-button" data-action="{0}">{0}</button>'


class ExportPanel(parts.Panel):
    def __init__(self, session: Session) -> None:
        super().__init__(session, ["shown", "study", "pins", "compared"])
        download = session.action(self._download, OF_TAB)
        self._page, self._tables = Markup("wb-downloads", download), Markup("wb-downloads", download)
        self._figures, self._recipes = PaperFigures(session), Markup("wb-recipes")
        paper = parts.Fold("For a paper", "Figures, tables, and what reproduces them", self._figures, self._tables)
        self.widget = parts.box("wb-export", self._page, paper, self._recipes)

    def draw(self) -> None:
        shown, study = self.session.shown, self.session.study
        tables = {"Design": ["result", "layers"] if shown else [], "Sweep": ["sweep", "front"] if study else []}
        tables["Comparison"] = ["comparison"] if self.session.comparison() else []
        files = {
            title: [f"{name}.{suffix}" for name in names for suffix in _FORMATS] for title, names in tables.items()
        }
        files = {"Everything": ["report.html"], "Hardware": [DESIGN_FILE], **files}
        typeset = {
            title: [name + suffix for name in names if name != "sweep" for suffix in SUFFIXES]
            + ([_RECORDS[title]] if title in _RECORDS else [])
            for title, names in tables.items()
            if names
        }
        code = [
            f'<section><div class="wb-heading">{title}<button class="wb-button wb-link" data-copy>Copy</button></div>'
            f"<pre>{escape(text)}</pre></section>"
            for title, text in self._code().items()
        ]
        self._page.html = f'<div class="wb-heading">Download</div>{_buttons_html(files)}'
        self._tables.html, self._recipes.html = _buttons_html(typeset), "".join(code)
        self._figures.offer()

    def _code(self) -> dict[str, str]:
        session, study = self.session, self.session.study
        code: dict[str, str | None] = {}
        if shown := session.shown:
            code["This design in Python"] = recipes.design_python(shown)
            code["This design on the command line"] = recipes.design_command(shown)
        if study:
            plan, effort = session.plan or recipes.SweepPlan.of(study), session.effort
            code["The sweep in Python"] = recipes.sweep_python(plan, *effort) if plan else recipes.stored_python(study)
            if plan and isinstance(plan.design.model_source, str):
                code["The sweep on the command line"] = recipes.sweep_command(plan, *effort)
                code["The sweep with papermill"] = recipes.sweep_papermill(plan, *effort)
            else:
                code["The sweep on the command line"] = recipes.stored_command(study, study.trial_count)
        return {title: text for title, text in code.items() if text}

    def _download(self, name: str) -> None:
        self.session.wait()
        page = self._tables if Path(name).suffix in (*SUFFIXES, ".txt") else self._page  # only it awaits the file
        page.download(name, self._content(name))

    def _content(self, name: str) -> bytes:
        session = self.session
        if name == DESIGN_FILE:
            return session.design.chip.to_yaml().encode()
        if name == "report.html":
            code = "\n\n".join(text for title, text in self._code().items() if "Python" in title)
            result = session.shown and session.shown.result
            table = session.comparison_table() if session.comparison() else None
            return report_html(result, session.design.chip, session.study, session.comparison(), code, table).encode()
        if name in _RECORDS.values():
            return f"{(session.shown.result if name == _RECORDS['Design'] else session.study).provenance()}\n".encode()
        stem, suffix = Path(name).stem, Path(name).suffix
        if suffix not in SUFFIXES:
            return table_file(self._table(stem), name)
        whole = {"result": lambda: session.shown.result, "comparison": session.comparison_table}
        return views.format_table(whole[stem]() if stem in whole else self._table(stem), SUFFIXES[suffix]).encode()

    def _table(self, name: str) -> pd.DataFrame:
        session = self.session
        if name == "result":
            design = session.shown.design
            asked = {key: value for key, value in design.conditions.items() if key not in design.sizes}
            return pd.DataFrame([session.shown.result.to_dict() | fields_of(design.chip) | asked])
        if name == "layers":
            return session.shown.result.layers
        if name == "comparison":
            return session.comparison_table().rename_axis("name").reset_index()
        return session.study._exported() if name == "sweep" else session.study.front


def _buttons_html(files: dict[str, list[str]]) -> str:
    rows = (
        f"<dt>{title}</dt><dd>{''.join(map(_BUTTON.format, names))}</dd>" for title, names in files.items() if names
    )
    return f"<dl>{''.join(rows)}</dl>"
