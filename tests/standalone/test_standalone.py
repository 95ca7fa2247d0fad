import ast
import sys
from collections import Counter

import numpy as np
import pytest
from flair.data import get_spans_from_bio
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models

from flair_ranker.inference.export import to_onnx
from flair_ranker.inference.export.scripts import script
from flair_ranker.standalone.answers import tagged_spans
from flair_ranker.standalone.subwords import Encoding, SubwordModel
from flair_ranker.standalone.words import Words, as_given

TAGS = ["O", "_", *(f"{prefix}-{name}" for prefix in "BIES" for name in "XY")]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(TAGS), min_size=1, max_size=8))
def test_any_tags_give_flairs_spans(tags):
    logits = np.eye(len(TAGS))[[TAGS.index(tag) for tag in tags]]
    spans = tagged_spans(as_given(["w"] * len(tags)), logits, TAGS, joins_words=True)
    flairs = [(2 * words[0], 2 * words[-1] + 1, label) for words, _, label in get_spans_from_bio(list(tags))]
    assert [(span.start, span.end, span.label) for span in spans] == flairs


@settings(max_examples=200)
@given(st.integers(1, 90), st.integers(6, 21), st.integers(0, 1), st.integers(0, 2))
def test_windows_give_every_word_its_own_output(count, max_length, before, after):
    tokenizer = Tokenizer(models.WordLevel({str(number): number for number in range(100)}, unk_token="0"))
    encoding = Encoding([0] * before, [0] * after, 0, "0", max_length, True, True, "mean", [-1.0])

    def echo(ids, mask):
        assert ids.shape[1] <= max_length
        return ids[..., None].astype(np.float32)

    (logits,) = SubwordModel(encoding, tokenizer.to_str(), echo).logits([Words(tuple(map(str, range(1, count + 1))))])
    assert logits[:, 0].tolist() == list(range(1, count + 1))


@pytest.mark.parametrize("main", ["onnx_script", "pipeline_script"])
def test_the_modules_of_a_script_define_no_name_twice(main):
    names = Counter()
    for statement in ast.parse(script(main)).body:
        targets = statement.targets if isinstance(statement, ast.Assign) else []
        names.update(node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name))
        names.update([statement.name] if hasattr(statement, "name") else [])
    assert names.most_common(1)[0][1] == 1


def test_predict_py_imports_only_its_requirements():
    nodes = list(ast.walk(ast.parse(script("onnx_script"))))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    libraries = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    assert libraries == {line.partition(">")[0] for line in to_onnx.REQUIREMENTS} | {"tokenizers"}
