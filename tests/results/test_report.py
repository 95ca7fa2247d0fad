import shutil
from dataclasses import replace

import pytest
from sklearn.metrics import confusion_matrix

from flair_ranker import ModelSelector
from flair_ranker.cli.main import main
from flair_ranker.results import training_text
from tests import tiny

MARKUP = "<img src onerror=alert(1)>$\\x$&amp;"


@pytest.fixture(scope="module")
def everything(graded, tmp_path_factory):
    """A ranking, an analysis and a training, with markup in a label, a label type and a model's name."""
    folder = tmp_path_factory.mktemp("report")
    model = shutil.copytree(graded[0], folder / "<b id=model>m")
    corpus = tiny.graded_corpus(120).map(lambda row: {"label": MARKUP if row["label"] == "good" else "_bad"})
    selector = ModelSelector(corpus.train_test_split(30, seed=0), "<i id=type>", label_column="label")
    options = {"estimator": "probe", "layer_aggregator": "bestlayer", "robustness": True, "cache": False}
    ranking = selector.rank([model, graded[4], f"./{MARKUP}"], **options)
    return ranking, selector.fine_tune(folder / "out", ranking, top_k=2, max_epochs=2), selector.analyze_layers(model)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        no_network = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking", "--disable-quic"]
        yield driver.chromium.launch(executable_path=chromium, args=no_network)


@pytest.mark.parametrize("width", [360, 1280])
def test_the_report_opens_offline_without_errors_and_markup_is_text(width, everything, browser, tmp_path):
    ranking, result, analysis = everything
    ranking.report(path := tmp_path / "report.html", result=result, analysis=analysis)
    page, events = browser.new_context(offline=True, viewport={"width": width, "height": 800}).new_page(), []
    for event in ("console", "pageerror", "dialog", "request"):
        page.on(event, lambda what: events.append(getattr(what, "url", what)))
    page.goto(path.as_uri())
    assert [event for event in events if not str(event).startswith("data:")] == [path.as_uri()]
    assert page.locator("img, script, #model, #type").count() == 0
    assert "<b id=model>m" in page.inner_text("h1")
    assert MARKUP in page.locator("td").all_text_contents()
    assert MARKUP in page.locator("svg text").all_text_contents()
    assert page.locator("figure svg:visible").count() == 11
    assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize("part", [0, 2], ids=["ranking", "analysis"])
def test_the_code_in_a_report_trains_the_recommended_model(part, everything, browser, tmp_path, monkeypatch):
    everything[part].report(tmp_path / "report.html")
    page = browser.new_context(offline=True).new_page()
    page.goto((tmp_path / "report.html").as_uri())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("flair_ranker.training.recipe._MOST_EPOCHS", 1)
    names = {"corpus": tiny.graded_corpus(40)}
    exec(page.inner_text("pre"), names)
    assert names["result"].base_model == everything[0].best.model


def test_each_plot_is_a_figure_that_a_notebook_shows(everything, tmp_path):
    kinds = (["scores", "size", "speed", "layers", "robustness"], ["confusion", "finalists"], ["cka", "classes", "mix"])
    for subject, own in zip(everything, kinds, strict=True):
        for kind in own:
            assert subject.plot(kind)._repr_svg_().startswith("<svg")
        subject.plot().savefig(tmp_path / "plot.png")  # Outside our style, a dollar sign must still be text.
        with pytest.raises(ValueError, match="kind must be one of"):
            subject.plot("pie")


def test_a_plot_of_something_that_was_not_measured_says_how_to_get_it(bert):
    with pytest.raises(ValueError, match="bestlayer"):
        tiny.selector("span_tagging").rank(bert).plot("layers")


def test_rounds_of_a_race_get_their_own_panels(everything):
    ranking = everything[0]
    raced = replace(ranking, entries=(ranking[0], replace(ranking[1], examples=10)))
    assert [len(own.plot().axes) for own in (ranking, raced)] == [1, 2]


def test_the_class_table_equals_scikit_learns():
    true, given = "aaaabbbcc", "aabcbbaca"
    matrix = confusion_matrix(list(true), list(given))
    counts = {("abc"[row], "abc"[column]): matrix[row, column] for row in range(3) for column in range(3)}
    table = training_text.class_columns(counts)
    for name, precision, recall in zip(table["Class"], table["Precision"], table["Recall"], strict=True):
        n = "abc".index(name)
        assert [float(precision), float(recall)] == pytest.approx(
            matrix[n, n] / [matrix[:, n].sum(), matrix[n].sum()], abs=1e-3
        )


def test_a_report_does_not_replace_the_data(bert, tmp_path, capsys, loads):
    tiny.graded_corpus(30).to_csv(data := tmp_path / "data.csv")
    before = data.read_bytes()
    assert main(["rank", str(data), "--models", bert, "--report", str(data)]) == 2
    assert ("is not a report" in capsys.readouterr().err, data.read_bytes(), loads) == (True, before, [])
