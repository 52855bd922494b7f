"""A shop whose files a test writes, and what validate makes of them."""

import io
import json
import zipfile
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clicktower.errors import InputError
from clicktower.settings import Data, Settings, Validate
from clicktower.tasks.database import connect
from clicktower.tasks.validate import run
from clicktower.tasks.validate.headers import find_sources
from clicktower.tasks.validate.sift import sift, write
from clicktower.tasks.validate.tables import CATALOG
from clicktower.workspace import Workspace

ITEMS = "item_id,title\nA,mug\nB,cup\n"
TABLES = ("catalog", "clicks", "labels", "users")


@dataclass
class Shop:
    """A workspace with a folder for each table."""

    root: Path

    def __post_init__(self):
        for table in TABLES:
            (self.root / table).mkdir(parents=True)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            with path.open("wb") as stream:
                pq.write_table(pa.table(content), stream)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def data(self, **data):
        return Data(**{table: table for table in TABLES} | data)

    def run(self, limits=None, **data):
        run(Workspace(self.root), Settings(data=self.data(**data), validate=Validate(**limits or {})))
        return self

    def fails(self, limits=None, **data):
        with pytest.raises(InputError) as error:
            self.run(limits, **data)
        return str(error.value)

    def output(self, name):
        return (self.root / "data" / "validate" / name).read_bytes()

    def table(self, name):
        return pq.read_table(pa.BufferReader(self.output(f"{name}.parquet")))

    def rows(self, name, *columns):
        table = self.table(name)
        return [tuple(row.values()) for row in table.select(columns or table.column_names).to_pylist()]

    def set_aside(self, table="clicks"):
        return self.report()["tables"][table]["set_aside"]

    def report(self):
        return json.loads(self.output("report.json"))

    def read_catalog(self, name, content, **data):
        """The catalog alone, unjudged: its (id, title) rows, and (line, reason) of those set aside."""
        self.write(f"catalog/{name}", content)
        workspace, data = Workspace(self.root), self.data(**data)
        with connect(workspace) as db:
            path = workspace.output("validate") / "catalog.parquet"
            write(db, sift(db, CATALOG, find_sources(self.root, CATALOG, data), data), path)
            rejected = db.execute("SELECT line, reason FROM rejected").fetchall()
        return self.rows("catalog", "item_id", "title"), rejected


def clicks_at(*times):
    return "query,item_id,timestamp\n" + "".join(f'q{n:03},A,"{time}"\n' for n, time in enumerate(times))


def workbook(merged="Z1:Z2", **sheets):
    """An xlsx file. Each sheet is a list of rows, or a dict of values by cell such as `B7`."""
    space = "http://schemas.openxmlformats.org"

    def cell(place, value):
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        if isinstance(value, datetime):
            return f'<c r="{place}" s="1"><v>{(value - datetime(1899, 12, 30)) / timedelta(1)}</v></c>'
        return f'<c r="{place}" t="{"b" if isinstance(value, bool) else "n"}"><v>{+value}</v></c>'

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        listed = links = ""
        merges = f'<mergeCells><mergeCell ref="{merged}"/></mergeCells>'
        for n, (name, rows) in enumerate(sheets.items()):
            if isinstance(rows, list):
                rows = {f"{chr(65 + c)}{r}": v for r, row in enumerate(rows, 1) for c, v in enumerate(row)}
            cells = "".join(f"<row>{cell(*each)}</row>" for each in rows.items())
            archive.writestr(
                f"xl/worksheets/{n}.xml", f"<worksheet><sheetData>{cells}</sheetData>{merges}</worksheet>"
            )
            listed += f'<sheet name="{name}" sheetId="{n + 1}" r:id="r{n}"/>'
            kind = f"{space}/officeDocument/2006/relationships/worksheet"
            links += f'<Relationship Id="r{n}" Type="{kind}" Target="worksheets/{n}.xml"/>'
        kind = f"{space}/officeDocument/2006/relationships"
        parts = {
            "_rels/.rels": f'<Relationships><Relationship Id="w" Type="{kind}/officeDocument" '
            'Target="xl/workbook.xml"/></Relationships>',
            "xl/workbook.xml": f'<workbook xmlns:r="{kind}"><sheets>{listed}</sheets></workbook>',
            "xl/_rels/workbook.xml.rels": f"<Relationships>{links}</Relationships>",
            "xl/styles.xml": '<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs>'
            "</styleSheet>",
        }
        for name, text in parts.items():
            archive.writestr(name, text)
    return content.getvalue()
