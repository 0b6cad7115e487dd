import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Linear, Report, evaluate
from tests.commands import arm


def fitted(episodes, **options):
    codec = ActionCodec2(ActionSpace([Linear(range(3), 0.01)]))
    return codec.fit(episodes, fps=10, vocab_size=256, progress=False, **options)


def test_the_figures_are_those_of_the_codec_s_own_evaluation():
    codec, unseen = fitted(arm()), arm(seed=1)
    report, plain = evaluate(codec, iter(unseen)), codec.evaluate(unseen)
    assert isinstance(report, Report)
    assert (report.measured_on, report.measured_chunks) == ("unknown", plain.chunks)
    assert (report.tokens_per_chunk, report.max_tokens) == (plain.mean_tokens, plain.max_tokens)
    assert [column["worst_error"] for column in report.column_errors] == [*plain.column_max_error]
    assert report.within_tolerance and "error" not in report.to_dict()
    assert f"max_tokens={report.length_limit}" in str(report)


def test_states_anchor_the_chunks_and_training_data_is_recognised():
    episodes = arm()
    states = [episode - 0.2 for episode in episodes]
    codec = fitted(episodes, states=states)
    report = evaluate(codec, episodes, states=states)
    assert report.measured_on == "training"
    assert report.tokens_per_chunk == pytest.approx(codec.fit_summary.mean_tokens, abs=1e-3)


def test_a_page_is_written_on_request(tmp_path):
    page = tmp_path / "new" / "page.html"
    report = evaluate(fitted(arm()), arm(), report=page, labels=("mine", "<b>"))
    assert "<bdi>mine</bdi></code> on <code><bdi>&lt;b&gt;</bdi>" in page.read_text()
    assert report.to_dict()["report"] == str(page)
    assert len(report.compared["curve"]) == 5


@pytest.mark.parametrize(
    ("episodes", "options", "message"),
    [
        ([np.zeros((9, 2))], {}, "2 columns, but the codec has 3"),
        ([], {}, "empty"),
        (arm(), {"report": "data.csv"}, "ends in .html"),
        (arm(), {"report": f"{__file__}/page.html"}, "is not a folder"),
        (arm(), {"labels": "ab"}, "labels is 'ab'"),
        (arm(), {"labels": ["mine"]}, "the codec and the data"),
        (arm(), {"horizon": 0}, "horizon is 0"),
    ],
)
def test_bad_arguments_are_named(episodes, options, message):
    with pytest.raises(ActionCodec2Error, match=message):
        evaluate(fitted(arm()), episodes, **options)


def test_a_folder_is_not_taken_for_a_codec():
    with pytest.raises(ActionCodec2Error, match="pass an ActionCodec2"):
        evaluate("my_codec", arm())
