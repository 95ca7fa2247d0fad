"""What each annotation tool's export may hold besides plain labels."""

import json

import pytest

from flair_ranker import RankerError
from tests.data.formats.reading import classes, load, spans, warned


def choice(*choices, name="mood"):
    return {"from_name": name, "to_name": "body", "type": "choices", "value": {"choices": list(choices)}}


def region(start, end, text, label):
    return {
        "from_name": "ner",
        "type": "labels",
        "value": {"start": start, "end": end, "text": text, "labels": [label]},
    }


def tasks(*annotations):
    return json.dumps(
        [{"id": n, "data": {"body": f"Anna sings {n}"}, "annotations": own} for n, own in enumerate(annotations)]
    )


def test_label_studio_settles_several_annotations_and_leaves_out_cancelled_ones(tmp_path):
    good, bad = {"result": [choice("good")]}, {"result": [choice("bad")]}
    content = tasks(
        [good, bad, good], [bad | {"ground_truth": True}, good], [good | {"was_cancelled": True}], [], [bad]
    )
    corpus = load(tmp_path, {"a.json": content})
    assert classes(corpus) == [["good"], ["bad"], ["bad"]]
    for part in ("annotations of 1 text disagree", "1 cancelled annotation", "2 rows (not annotated)"):
        assert part in warned(corpus)


def test_an_unannotated_task_is_no_example_of_having_no_label(tmp_path):
    content = tasks([{"result": [choice("a", "b")]}], [], [{"result": []}], [{"result": [choice("a")]}])
    assert classes(load(tmp_path, {"a.json": content})) == [["a", "b"], [], ["a"]]


def test_with_spans_and_classes_the_task_decides(tmp_path):
    files = {
        "a.json": tasks(
            *([{"result": [choice(own), region(0, 4, "Anna", "PER"), {"type": "relation"}]}] for own in "ab")
        )
    }
    corpus = load(tmp_path, files)
    assert spans(corpus) == [[("Anna", "PER")]] * 2
    assert "label_column='mood'" in warned(corpus)
    assert "2 relations" in warned(corpus)
    for options in ({"label_column": "mood"}, {"task": "classification"}):
        assert classes(load(tmp_path, files, **options)) == [["a"], ["b"]]


def test_label_studios_flat_exports(tmp_path):
    cells = [(1, "a"), (1, "a"), (1, "b"), (2, {"choices": ["a", "b"]})]
    records = [
        {"text": f"text {n}", "id": n, "topic": own, "annotator": 1, "annotation_id": 7, "lead_time": 1.5}
        for n, own in cells
    ]
    assert classes(load(tmp_path, {"a.json": json.dumps(records)})) == [["a"], ["a", "b"]]


def test_doccano_has_a_file_for_each_annotator(tmp_path):
    def own(*labels):
        return [{"id": n, "text": f"text {n}", "label": list(label), "Comments": []} for n, label in enumerate(labels)]

    corpus = load(
        tmp_path, {"ann.jsonl": own("a", "", "b"), "bo.jsonl": own("", "b", "a"), "cy.jsonl": own("", "", "b")}
    )
    assert classes(corpus) == [["a"], ["b"], ["b"]]
    assert "1 text disagree" in warned(corpus)


def test_prodigy_gathers_the_accepted_labels_of_a_text(tmp_path):
    answers = [(1, "A", "accept"), (1, "B", "accept"), (2, "A", "reject"), (2, "B", "accept"), (3, "A", "ignore")]
    records = [
        {"text": f"text {n}", "_input_hash": n, "label": label, "answer": answer} for n, label, answer in answers
    ]
    corpus = load(tmp_path, {"a.jsonl": records})
    assert classes(corpus) == [["A", "B"], ["B"]]
    assert "1 row with the answer 'reject', 1 row with the answer 'ignore'" in warned(corpus)


ENTITY = {"start": 3, "end": 7, "label": "LOC"}
TOKENS = [{"orth": "to", "ner": "O"}, {"orth": "Rome", "ner": "U-LOC"}]


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": json.dumps([["to Rome", {"entities": [[3, 7, "LOC"]]}]] * 2)},
        {"a.jsonl": [["to Rome", {"entities": [[3, 7, "LOC"]]}]] * 2},
        {"a.json": {"classes": ["LOC"], "annotations": [["to Rome", {"entities": [[3, 7, "LOC"]]}]] * 2 + [None]}},
        {"a.jsonl": [{"text": "to Rome", "ents": [ENTITY], "tokens": [{"start": 0, "end": 2, "tag": "TO"}]}] * 2},
        {"a.jsonl": [{"text": "to Rome", "spans": {"sc": [ENTITY]}}] * 2},
        {"a.json": json.dumps([{"id": 0, "paragraphs": [{"sentences": [{"tokens": TOKENS}] * 2}]}])},
        {"a.json": {"data": [{"content": "to Rome", "kind": kind, "mentions": [ENTITY]} for kind in "ab"]}},
        {
            "a.yml": 'nlu:\n- synonym: x\n- intent: "no"\n  examples: |\n'
            '    - to [Rome](LOC:roma)\n    - to [Rome]{"entity": "LOC"}\n'
        },
        {"a.txt": "1|t|to\n1|a|Rome\n1\t3\t7\tRome\tLOC\t-1\n1\tCID\ta\tb\n\n2|t|to Rome\n2|a|\n2\t3\t7\tRome\tLOC\n"},
        {
            "train/a.txt": "to Rome",
            "train/a.ann": "T1\tLOC 3 7\tRome\n",
            "train/b.txt": "to Rome",
            "train/b.ann": "T1\tLOC 3 7\tRome\r\n",
        },
        {"a.tsv": "1\tto\tO\n1\tRome\tB-LOC\n2\tto\tO\n2\tRome\tB-LOC\n"},
        {"a.csv": "word,tag\nto,O\nRome,B-LOC\n,\nto,O\nRome,B-LOC\n"},
        {"a.csv": "sentence_id,word,pos,tag\n1,to,TO,O\n1,Rome,NNP,B-LOC\n2,to,TO,O\n2,Rome,NNP,B-LOC\n"},
        {"a.csv": "tokens,tags\n" + "\"[np.str_('to'), np.str_('Rome')]\",['O' 'B-LOC']\n" * 2},
    ],
    ids=lambda files: str(next(iter(files.values())))[:30],
)
def test_other_forms_of_spans(files, tmp_path):
    corpus = load(tmp_path, files)
    assert (spans(corpus), corpus.train[1].text) == ([[("Rome", "LOC")]] * 2, "to Rome")


def test_brat_reports_discontinuous_spans_and_joins_those_over_a_line_end(tmp_path):
    annotations = "T1\tX 0 4;15 19\tleft hand\nT2\tLOC 23 26;27 31\tNew York\nR1\tIn Arg1:T1 Arg2:T2\n"
    text = "left and right hand in New\nYork"
    corpus = load(tmp_path, {"a.txt": text, "a.ann": annotations, "b.txt": "none here", "b.ann": "", "c.txt": "unseen"})
    assert spans(corpus) == [[("left", "X"), ("hand", "X"), ("New York", "LOC")], []]
    for part in ("1 discontinuous span: 'left ... hand'", "1 relation", "No .ann file for 1 text"):
        assert part in warned(corpus)


def test_yaml_builds_no_objects_and_keeps_words(tmp_path):
    content = f"x: !!python/object/apply:os.mkdir ['{tmp_path}/made']\nnlu:\n"
    content += "".join(f"- intent: {own}\n  examples: |\n    - {own} thanks\n" for own in ("yes", "no"))
    assert classes(load(tmp_path, {"nlu.yml": content})) == [["yes"], ["no"]]
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.json": {"version": 2, "meta": {"a": 1}}}, "a JSON object with the keys 'version', 'meta', which is no"),
        ({"a.json": "[1, 2]"}, "Record 1 is the JSON value 1"),
        ({"a.json": '[\n {"text": "a"},\n {"text" "b"}\n]'}, "Line 3 is not valid JSON"),
        ({"a.yml": "stories: []"}, "no 'nlu' list"),
        ({"a.ann": "T1\tX 0 1\ta\n", "b.ann": ""}, "no text for 'a.ann'"),
        ({"a.ann": "T1\tX zero\n", "a.txt": "a"}, r"a\.ann: Line 1 is not an id"),
        ({"a.jsonl": [{"tokens": ["to", "Rome"], "entities": [[1, 2, "LOC"]]}] * 2}, "need the text as one string"),
        ({"a.jsonl": [{"text": "to Rome", "a": [ENTITY], "b": [ENTITY]}] * 2}, "'a', 'b' all hold spans"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(files, message, tmp_path):
    with pytest.raises(RankerError, match=message):
        load(tmp_path, files)


def test_pubtator_with_carriage_returns(tmp_path):
    document = "1|t|Aspirin helps.\r1|a|So does rest.\r1\t0\t7\tAspirin\tDrug\r1\t23\t27\trest\tCare\r\r"
    found = spans(load(tmp_path, {"a.txt": document + document.replace("1|", "2|").replace("\r1\t", "\r2\t")}))
    assert [span for own in found for span in own] == [("Aspirin", "Drug"), ("rest", "Care")] * 2


@pytest.mark.parametrize("spelled", [float, str])
def test_label_studio_offsets_however_they_are_spelled(spelled, tmp_path):
    def task(name, label):
        value = {"start": spelled(0), "end": spelled(4), "labels": [label]}
        return {"data": {"text": f"{name} is here"}, "annotations": [{"result": [{"value": value}]}]}

    corpus = load(tmp_path, {"a.jsonl": [task("Anna", "Invit\u00e9"), task("Carl", "Invite\u0301")]})
    assert spans(corpus) == [[("Anna", "Invit\u00e9")], [("Carl", "Invit\u00e9")]]


def test_spacy_cats_as_text_or_null(tmp_path):
    cats = [{"good": "1.0", "bad": "0.0"}, {"good": None, "bad": 1}]
    corpus = load(tmp_path, {"a.jsonl": [{"text": f"text {n} is here", "cats": own} for n, own in enumerate(cats)]})
    assert classes(corpus) == [["good"], ["bad"]]
