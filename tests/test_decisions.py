"""How commands read an edited list of decisions. `full/test_browser_lists.py` has the page."""

import io

import pytest
from PIL import Image
from support import scene

from instdisc_jax.data.decode import Photo, Unreadable
from instdisc_jax.data.sources import open_source


@pytest.fixture
def read(tmp_path):
    """Returns the label of each picture that a list with these lines keeps."""

    def labels(*lines):
        (tmp_path / "x.csv").write_text("\n".join(lines))
        dataset = open_source(tmp_path / "x.csv")
        classes = [*dataset.classes, ""]
        return dict(
            zip(dataset.train.ids, (classes[n] for n in dataset.train.labels()), strict=True)
        )

    return labels


@pytest.mark.parametrize(
    ("actions", "kept"),
    [
        ("keep remove remove review", "a d"),
        ("drop remove remove review", "c d"),
        ("Remove remove remove drop", "c"),
        ("remove keep remove drop", "b"),
        ("delete remove drop drop", "b"),
        ("drop drop drop review", "d"),
    ],
)
@pytest.mark.parametrize(
    "table",
    [
        "path,id,action,copy_of,bytes a,a,{},,9 b,b,{},a,1 c,c,{},a,5 d,d,{},,7",
        "path,group,action,kind,bytes a,1,{},,9 b,1,{},resized,1 c,1,{},resized,5 d,1,{},grey,7",
    ],
    ids=["report", "duplicates"],
)
def test_the_largest_copy_takes_the_place_of_an_original_that_is_left_out(
    read, table, actions, kept
):
    assert list(read(*table.format(*actions.split()).split())) == kept.split()


def test_a_copy_of_a_picture_in_another_list_stays_removed(read):
    rows = "a,a,remove,a", "b,b,remove,/test//c", "c,c,drop,", "d,d,keep,"
    assert list(read("path,id,action,copy_of", *rows)) == ["d"]


def test_an_unknown_action_is_named_and_keeps_its_picture(read, caplog):
    assert list(read("path,action", "a,running", "b,jumping")) == ["a", "b"]
    assert "action" not in caplog.text.replace("test_an_unknown_action", "")
    assert list(read("path,action", "a,keep", "b,remvoe")) == ["a", "b"]
    assert "the action 'remvoe' in row 3" in caplog.text


def test_the_reports_labels_get_their_spelling_back(read):
    rows = "a,7,[007]", "b,7,[7]", "c,Skirt,[007]", "d,,[skirt]", "e,Hat,", "f,hat.,", "g,7,"
    labels = ["007", "7", "skirt", "", "Hat", "Hat", "7"]
    assert list(read("path,label,spelling", *rows).values()) == labels


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "GIF"])
def test_a_picture_cut_inside_its_header_is_called_damaged(kind):
    Image.fromarray(scene(0)).save(file := io.BytesIO(), kind)
    with pytest.raises(Unreadable, match="cut short"):
        Photo(file.getvalue()[:20]).pixels()
    with pytest.raises(Unreadable, match="not a picture"):
        Photo(b"<html>")
