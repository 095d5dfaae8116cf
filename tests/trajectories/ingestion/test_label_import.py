import pytest

from trajectories.ingestion.label_import import LabelError, read_labels


@pytest.mark.parametrize(
    "text",
    [
        "id,success\nrun-1,true\nrun-2,false\nrun-3,\n,\n",
        "Weekly labels\n\nRun ID;Passed;\r\nrun-1; YES ;\r\nrun-2;0\r\n",
        "id,success\nrun-1,true\n\ufeffid,success\nrun-2,false",
        'notes\tid\tlabel\n"late\nreply"\trun-1\tpass\n\trun-2\tfail\nwaiting, no reply\trun-3\t\n',
    ],
)
def test_spreadsheet_dialects_give_the_same_labels(text):
    assert [(label.id, label.outcome.success) for label in read_labels(text)] == [("run-1", True), ("run-2", False)]


@pytest.mark.parametrize(
    "row",
    ["run-2;false", "run-2\tfalse", "run-2 false", "run-2", '"run-2,false"', "run-2;false,", "run-2,,false"],
)
def test_a_row_with_a_misplaced_label_is_refused(row):
    with pytest.raises(LabelError, match="Line 3: "):
        read_labels(f"id,success\nrun-1,true\n{row}\n")


@pytest.mark.parametrize(
    ("text", "fragment"),
    [
        ("run-2,false\nid,success\nrun-1,true", "Line 1: a label precedes"),
        ("id,success,success\nrun-1,true,false", "several `success` columns"),
        ("id,success\nrun-1,true,run-2,false", "Line 2: the row has 4 cells"),
        ('id,success\nrun-1,true\nrun-2,"false', "Line 3: the file is not valid CSV"),
    ],
)
def test_an_ambiguous_file_is_refused(text, fragment):
    with pytest.raises(LabelError, match=fragment):
        read_labels(text)
