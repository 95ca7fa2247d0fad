"""What makes training fast must not change what it learns."""

import pytest
import torch
from flair.data import Sentence
from flair.trainers.plugins import TrainerPlugin

from flair_ranker.data.source import Text
from flair_ranker.encoders.runtime.kernels import PackedKernel
from flair_ranker.encoders.runtime.learning import TrainingKernels
from flair_ranker.selector import ModelSelector
from flair_ranker.training import head_start
from flair_ranker.training.corpus import subwords
from tests import tiny


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_has_its_rate_and_scale_and_follows_the_seed(dtype):
    def masks(seed):
        torch.manual_seed(seed)
        with TrainingKernels():
            return [torch.nn.Dropout(0.1)(torch.ones(300, 500, dtype=dtype)).float() for _ in range(2)]

    first, second = masks(0)
    assert (float((first == 0).float().mean()), float(first.mean())) == pytest.approx((0.1, 1), abs=0.005)
    assert float(((first == 0) & (second == 0)).float().mean()) == pytest.approx(0.01, abs=0.002)
    assert torch.equal(masks(0)[1], second)


def test_evaluation_on_onednn_gives_torchs_products(monkeypatch):
    monkeypatch.setattr("flair_ranker.encoders.runtime.learning.fastest_cpu_kernel", lambda dtype: PackedKernel)
    layer, x = torch.nn.Linear(8, 4), torch.randn(2, 3, 8)
    with torch.no_grad(), TrainingKernels():
        ours = layer(x)
    torch.testing.assert_close(ours, layer(x))


def test_training_only_the_used_rows_gives_the_same_model(bert, tmp_path, monkeypatch):
    selector, states = tiny.selector("span_tagging", train=16), []
    for share in (0, 1):
        monkeypatch.setattr("flair_ranker.training.vocabulary._WORTHWHILE", share)
        result = selector.fine_tune(tmp_path, bert, max_epochs=2, weight_decay=0.0, use_amp=False, eps=1e-3)
        states += [result.model.state_dict(), type(result.model).load(result.path).state_dict()]
    for state in states[1:]:
        torch.testing.assert_close(state, states[0], rtol=0, atol=1e-5)
    assert all(weight.requires_grad for weight in result.model.parameters())


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_subwords_are_counted_as_flair_reads_them(family, tiny_model):
    embeddings = (
        ModelSelector(tiny.corpus("text_classification"), language="en").build_model(tiny_model(family)).embeddings
    )
    ids, seen = embeddings.prepare_tensors([Sentence("anna saw unusually quiet rome")])["input_ids"][0].tolist(), set()
    assert subwords(embeddings, [Text.of("anna saw unusually quiet rome")], seen) == [len(ids)]
    assert seen >= set(ids)


@pytest.mark.parametrize(
    "task", ["span_tagging", "text_classification", "multi_label_classification", "pair_regression"]
)
def test_the_head_starts_from_the_probe(task, bert, tmp_path):
    result = tiny.selector(task, train=200, held_out=40).fine_tune(tmp_path, bert, max_epochs=1, learning_rate=0.0)
    assert result.test_score > 0.55


@pytest.mark.parametrize("regresses", [False, True])
def test_a_head_that_will_be_trained_starts_small(regresses):
    """RoBERTa's texts differ little beside what they share, so their best fit has huge weights."""
    generator, classes = torch.Generator().manual_seed(0), torch.arange(300) % 3
    features = 1 + 0.01 * (torch.randn(300, 32, generator=generator) + 4 * torch.eye(3, 32)[classes])
    labels, reach = 50.0 * classes if regresses else classes, []
    for shrinkage in (head_start._GENTLE, head_start._BRIEF, head_start._FINAL):
        head = torch.nn.Linear(32, 1 if regresses else 3).requires_grad_(False)
        head_start._fit(head, features, labels, shrinkage, regresses=regresses)
        reach.append(float(head.weight.abs().mean() * 32 / (labels.std() if regresses else 1)))
        if regresses:
            assert torch.corrcoef(torch.stack([head(features)[:, 0], labels]))[0, 1] > 0.85
            assert head(features).mean() == pytest.approx(50, abs=0.1)
        else:
            assert (head(features).argmax(dim=1) == classes).float().mean() > 0.95
    assert reach[:2] == pytest.approx([3, 10], rel=0.01)
    assert reach[2] > 30


def test_a_plugin_of_the_users_can_freeze_the_vocabulary(bert, tmp_path, monkeypatch):
    class Freeze(TrainerPlugin):
        @TrainerPlugin.hook
        def after_setup(self, **parameters):
            self.before = self.model.embeddings.model.get_input_embeddings().weight.requires_grad_(False).clone()

    monkeypatch.setattr("flair_ranker.training.vocabulary._WORTHWHILE", 1)
    selector, plugin = tiny.selector("text_classification", train=16), Freeze()
    model = selector.fine_tune(tmp_path, bert, max_epochs=3, plugins=[plugin]).model
    assert torch.equal(model.embeddings.model.get_input_embeddings().weight, plugin.before)
