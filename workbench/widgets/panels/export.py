"""The Export tab: downloads, and the code that gives the same numbers."""

import pandas as pd

from workbench.core.display import escape
from workbench.provenance.commands import DESIGN_FILE
from workbench.search.designs import fields_of
from workbench.search.files.export import table_file
from workbench.views.report import report_html
from workbench.widgets.controls import parts
from workbench.widgets.controls.browser import Markup
from workbench.widgets.panels import recipes
from workbench.widgets.state.session import Session

_FORMATS = ("csv", "parquet")
_BUTTON = '<button class="wb-button" data-action="{0}">{0}</button>'


class ExportPanel(parts.Panel):
    def __init__(self, session: Session) -> None:
        super().__init__(session, ["shown", "study", "pins", "compared"])
        self.widget = self._page = Markup("wb-export", session.action(self._download))

    def draw(self) -> None:
        shown, study = self.session.shown, self.session.study
        tables = {"Design": ["result", "layers"] if shown else [], "Sweep": ["sweep", "front"] if study else []}
        tables["Comparison"] = ["comparison"] if self.session.comparison() else []
        files = {
            title: [f"{name}.{suffix}" for name in names for suffix in _FORMATS] for title, names in tables.items()
        }
        files = {"Everything": ["report.html"], "Hardware": [DESIGN_FILE], **files}
        rows = [
            f"<dt>{title}</dt><dd>{''.join(map(_BUTTON.format, names))}</dd>" for title, names in files.items() if names
        ]
        code = [
            f'<section><div class="wb-heading">{title}<button class="wb-button wb-link" data-copy>Copy</button></div>'
            f"<pre>{escape(text)}</pre></section>"
            for title, text in self._code().items()
        ]
        self._page.html = f'<div class="wb-heading">Download</div><dl>{"".join(rows)}</dl>{"".join(code)}'

    def _code(self) -> dict[str, str]:
        session, code = self.session, {}
        if session.shown:
            code["This design in Python"] = recipes.design_python(session.shown)
            code["This design on the command line"] = recipes.design_command(session.shown)
        if plan := session.plan or (session.study and recipes.SweepPlan.of(session.study)):
            code["The sweep in Python"] = recipes.sweep_python(plan, *session.effort)
            code["The sweep on the command line"] = recipes.sweep_command(plan, *session.effort)
            if papermill := recipes.sweep_papermill(plan, *session.effort):
                code["The sweep with papermill"] = papermill
        elif session.study:
            code["The sweep in Python"] = recipes.stored_python(session.study)
        return code

    def _download(self, name: str) -> None:
        self.session.wait()
        self._page.download(name, self._content(name))

    def _content(self, name: str) -> bytes:
        session = self.session
        if name == DESIGN_FILE:
            return session.design.chip.to_yaml().encode()
        if name == "report.html":
            code = "\n\n".join(text for title, text in self._code().items() if "Python" in title)
            result = session.shown and session.shown.result
            table = session.comparison_table() if session.comparison() else None
            return report_html(result, session.design.chip, session.study, session.comparison(), code, table).encode()
        return table_file(self._table(name.partition(".")[0]), name)

    def _table(self, name: str) -> pd.DataFrame:
        session = self.session
        if name == "result":
            return pd.DataFrame([session.shown.result.to_dict() | fields_of(session.shown.design.chip)])
        if name == "layers":
            return session.shown.result.layers
        if name == "comparison":
            return session.comparison_table().rename_axis("name").reset_index()
        return session.study._exported() if name == "sweep" else session.study.front
