import io
import zipfile

import pyarrow as pa
import pyarrow.parquet
import pytest

from streamtree._errors import InputError
from streamtree.data import ReadOptions, read_table
from streamtree.data.io.export import write_csv
from streamtree.data.io.tables import load_dataset, load_features
from streamtree.data.sources import load_rows

TABLE = {"air temp": [1.5, None, 0.0], "wind": ["N, NE", "S", None], "rain": ["no", "yes", "no"]}


def write_workbook(path, sheets):
    """The least that makes an xlsx file."""

    def cell(value):
        if value == "#DIV/0!":
            return f'<c t="e"><v>{value}</v></c>'
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return "<c/>" if value is None else f"<c><v>{value}</v></c>"

    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(path, "w") as book:
        listing = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{kind}"><sheets>{listing}</sheets></workbook>')
        link = '<Relationship Id="{0}" Type="{1}/{2}" Target="{3}"/>'.format
        links = "".join(link(name, kind, "worksheet", f"worksheets/{name}.xml") for name in sheets)
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        root = link("book", kind, "officeDocument", "xl/workbook.xml")
        book.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        for name, rows in sheets.items():
            cells = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(
                f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{cells}</sheetData></worksheet>"
            )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.arff",
            "% notes\n@RELATION r\n@attribute 'air temp' real\n@attribute wind {'N, NE',S}\n"
            "@attribute rain{no,yes}\n@data\n1.5,'N, NE',no\n?, S, yes\n{1 ?}\n",
        ),
        (
            "a.jsonl",
            '{"air temp": 1.5, "wind": "N, NE", "rain": "no"}\n\n{"rain": "yes", "wind": "S"}\n'
            '{"air temp": 0, "wind": null, "rain": "no"}',
        ),
        (
            "a.json",
            '[{"air temp": 1.5, "wind": "N, NE", "rain": "no"},\n'
            '{"air temp": NaN, "rain": "yes", "wind": "S"},'
            '{"air temp": 0, "rain": "no"}]',
        ),
    ],
)
def test_text_formats(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert read_table(tmp_path / name).to_pydict() == TABLE


def test_a_workbooks_error_cell_is_read_as_in_its_csv(tmp_path):
    path = tmp_path / "a.xlsx"
    write_workbook(path, {"log": [[], [None, "a", "b"], [None, 1, 2], [None, 3, "#DIV/0!"], [None, 5, 6]]})
    with pytest.raises(InputError, match="row 4, column 'b': '#DIV/0!'"):
        read_table(path)
    assert read_table(path, ReadOptions(missing=("#DIV/0!",)))["b"].to_pylist() == [2, None, 6]


def test_parquet_and_arrow(tmp_path):
    table = pa.table(TABLE)
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write(table)
    assert read_table(tmp_path).to_pydict() == {name: cells * 2 for name, cells in TABLE.items()}


def test_workbook(tmp_path):
    rows = [["Weather"], [], list(TABLE), *zip(*TABLE.values(), strict=True)]
    write_workbook(tmp_path / "a.xlsx", {"Data": rows, "Empty": []})
    assert read_table(tmp_path / "a.xlsx").to_pydict() == TABLE
    write_workbook(tmp_path / "a.xlsx", {"Notes": [["hello"]], "Data": rows})
    assert read_table(tmp_path / "a.xlsx", ReadOptions(sheet="data")).to_pydict() == TABLE
    with pytest.raises(InputError, match=r"'Notes', 'Data'.*--sheet"):
        read_table(tmp_path / "a.xlsx")


def test_svmlight_stays_sparse_and_files_agree_on_columns(tmp_path):
    (tmp_path / "train").write_text("1 0:2 3:1\n-1 2:0.5\n")
    (tmp_path / "test.svm").write_text("-1 2:7 9:1\n")
    train = load_dataset(tmp_path / "train")
    assert train.X.toarray().tolist() == [[2, 0, 0, 1], [0, 0, 0.5, 0]] and train.y.tolist() == [1, -1]
    assert load_dataset(tmp_path / "test.svm", like=train).X.toarray().tolist() == [[0, 0, 7, 0]]
    assert load_rows(tmp_path / "train").X.tolist() == train.X.toarray().tolist()


def test_a_folder_for_each_class(tmp_path):
    for name, text in [("food/1.txt", "NA"), ("food/.hidden", ""), ("sport/old/1.txt", " a\ngoal")]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    texts = load_dataset(tmp_path, text="text")
    assert (texts.X["text"].to_pylist(), texts.y.tolist()) == (["NA", " a\ngoal"], ["food", "sport"])


def test_labels_in_their_own_file(tmp_path):
    (tmp_path / "x.csv").write_text("0.5,1\n0.25,2\n")
    (tmp_path / "y.csv").write_text("-1\n1\n")
    options = ReadOptions(label_file=str(tmp_path / "y.csv"))
    both = load_dataset(tmp_path / "x.csv", options=options)
    assert both.X.shape == (2, 2) and both.y.tolist() == [-1, 1]
    with pytest.raises(InputError, match="2 labels for 4 rows"):
        load_rows([tmp_path / "x.csv"] * 2, options=options)


class TestATestFile:
    @pytest.fixture
    def read(self, tmp_path):
        def read_like_training(content):
            (tmp_path / "train.csv").write_text("age,job,pay\n30,A,>50K\n40,B,<=50K\n50,7,<=50K\n")
            (tmp_path / "test.csv").write_text(content)
            return load_dataset(tmp_path / "test.csv", like=load_dataset(tmp_path / "train.csv"))

        return read_like_training

    def test_has_the_training_files_columns_and_kinds(self, read):
        assert read("JOB,id,Age,pay\n7,1,35,>50K\n").X.to_pydict() == {"age": [35], "job": ["7"]}
        with pytest.raises(InputError, match="line 2, column 'age': 'old'"):
            read("age,job,pay\nold,A,>50K\n")

    def test_has_its_label_found_by_the_training_files_name(self, read):
        assert read("pay,age,job\n>50K,35,A\n").y.tolist() == [">50K"]

    def test_has_respelled_labels_named(self, read, caplog):
        assert read("age,job,pay\n35,A,>50K.\n").y.tolist() == [">50K"]
        assert "never had the labels '>50K.'" in caplog.text

    def test_with_other_labels_is_refused(self, read):
        with pytest.raises(InputError, match="never had: 'high'"):
            read("age,job,pay\n35,A,high\n")


@pytest.mark.parametrize(
    ("content", "names"),
    [("Job,pay,age\n7,,35\n", ["age", "job"]), ("35,7\n", ["2", "3"]), ("a,b\n35,7\n", [0, 1])],
)
def test_a_fitted_models_features_by_name_or_position(tmp_path, content, names):
    (tmp_path / "a.csv").write_text(content)
    table = load_features(tmp_path / "a.csv", names, [None, ["A", "7"]])
    assert table.column_names == list(map(str, names))
    assert [column.to_pylist() for column in table.columns] == [[35], ["7"]]


def test_written_text_is_no_formula():
    table = pa.table({"=a": ["=1+1", "@x", "-1", "-2+3", 'é "b"', "x\r=1"], "n": [-1.5, 0, 0, 0, 0, None]})
    write_csv(table, file := io.StringIO())
    assert file.getvalue() == "'=a,n\n'=1+1,-1.5\n'@x,0.0\n-1,0.0\n'-2+3,0.0\n" + '"é ""b""",0.0\n"x\n=1",\n'
