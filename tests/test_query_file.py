import gzip
import subprocess
import sys

import pytest

from clicktower.errors import InputError
from clicktower.tasks.query_file import read_queries

DRESS = "红色连衣裙 夏季新款"
TSV = f'query_id\tquery\tuser_id\n7\t{DRESS}\tu1\n007\t"big mug\t\nq3\t27"\tNULL\nq4\t\tu2\nq5\tnull\t\n'
ROWS = [("7", DRESS, "u1"), ("007", '"big mug', None), ("q3", '27"', None), ("q4", "", "u2")]
ROWS.append(("q5", "null", None))


def read(folder, content):
    path = folder / "q.tsv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_queries(path)


@pytest.mark.parametrize(
    "content",
    [
        TSV,
        TSV.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        TSV.encode("gbk"),
        TSV.encode("utf-16"),
        TSV.replace(" ", "\xa0"),
        gzip.compress(TSV.encode()),
        TSV.replace("q4", "query_id\tquery\tuser_id\nq4"),
    ],
    ids=["plain", "windows", "gbk", "utf-16", "no-break spaces", "gzip", "joined"],
)
def test_rows_are_read_in_order_as_typed(tmp_path, content):
    assert read(tmp_path, content) == ROWS


@pytest.mark.parametrize(
    "content", ['Query,Query ID,note\n"red, big",1,x\n', '{"query_id": 1, "query": "red, big"}\n']
)
def test_other_formats_and_no_user_id(tmp_path, content):
    assert read(tmp_path, content) == [("1", "red, big", None)]


def test_a_header_alone_is_no_queries(tmp_path):
    assert read(tmp_path, "query_id\tquery\n") == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("query_id\tquery\n1\ta\n\n2\n", "q.tsv line 4: too few cells"),
        ("query_id\tquery\n1\ta\n2\tb\tc\n", "q.tsv line 3: too many cells"),
        ('query_id,query\n1,"a\n', "q.tsv line 2: unclosed quote"),
        ("query_id\tquery\n\ta\n", "q.tsv line 2: missing query_id"),
        ("query_id\tquery\n1\ta\n1\ta\n", "q.tsv line 3: query_id '1' is already on line 2"),
        ("id\tquery\n1\ta\n", "q.tsv line 1: no column 'query_id'"),
        ("1\tmug\n", "q.tsv line 1: no column 'query_id' or 'query'"),
        ("\n", "q.tsv is empty"),
        (bytes(range(256)), "q.tsv: save it as UTF-8"),
    ],
)
def test_faults_name_the_file_and_no_setting(tmp_path, content, message):
    with pytest.raises(InputError, match=message) as error:
        read(tmp_path, content)
    assert "params.yaml" not in str(error.value)
    assert "data." not in str(error.value)


@pytest.mark.parametrize("name", ["absent.tsv", "."])
def test_a_path_that_is_no_file(tmp_path, name):
    with pytest.raises(InputError, match="Cannot read"):
        read_queries(tmp_path / name)


def test_a_pipe_is_read_without_heavy_imports_or_files_left(tmp_path):
    code = (
        "import sys, pathlib; from clicktower.tasks.query_file import read_queries;"
        "print(read_queries(pathlib.Path('/dev/stdin')), {'pandas', 'great_expectations'} & set(sys.modules))"
    )
    text = b'query_id,query\n1,"a\nb"\n'
    done = subprocess.run([sys.executable, "-c", code], input=text, cwd=tmp_path, capture_output=True)
    assert done.stdout.decode().strip() == "[('1', 'a\\nb', None)] set()", done.stderr
    assert not list(tmp_path.iterdir())
