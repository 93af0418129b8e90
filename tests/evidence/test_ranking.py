"""Slow, declining and failing kernels in use, and the commands that time kernels."""

from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def uneven(use):
    use("uneven")


@pytest.fixture
def chosen(explain):
    return lambda op, call, *options: next(iter(explain(op, call, "--require", "uneven", *options)))


@pytest.mark.parametrize(
    "call", ["f32[4096]", "f32[30000,30000]", "f32[30000,30000]:strides=30064,1"]
)
def test_a_kernel_ten_times_slower_is_never_the_default(call, explain):
    rows = explain("relu", call, "--require", "uneven")
    assert rows["rectify_steady"]["chosen"]
    assert rows["rectify_slow"]["state"] == "verified"
    assert "it is slower: it took" in rows["rectify_slow"]["reason"]


def test_two_slow_kernels_do_not_shield_each_other(keyway, pack):
    rows = keyway.json("explain", "relu", "f32[4096]", "--plugin-dir", pack("sluggish"))
    assert [row["chosen"] for row in rows if row["entry_point"] == "rectify_slow"] == [False, False]


def test_a_distant_tuned_call_does_not_stand_in_for_the_gate(keyway, chosen):
    keyway("tune", "neg", "f32[2]")
    assert chosen("neg", "f32[5000]") != "negate_patchy"


def test_a_lockfile_does_not_pin_a_slow_kernel_for_a_whole_key(keyway, explain):
    keyway("lock", "relu")
    assert not explain("relu", "f32[777]", "--lockfile", "keyway.lock")["rectify_slow"]["chosen"]


def test_tuning_ranks_a_kernel_lower_where_it_is_slow(keyway, chosen):
    keyway("tune", "neg")
    # With no helper there is no race, so only the stored timings can decide.
    never = ("--helper", "never")
    assert chosen("neg", "f32[71,73]", *never) != "negate_patchy"
    assert chosen("neg", "f32[123]", *never) == "negate_patchy"
    assert chosen("neg", "f32[3,77777]", *never) == "negate_patchy"


def test_timings_count_only_at_their_number_of_threads(keyway, chosen):
    keyway("tune", "neg", "f32[5000]", "--threads", "1")
    assert chosen("neg", "f32[5000]", "--helper", "never", "--threads", "1") != "negate_patchy"
    assert chosen("neg", "f32[5000]", "--helper", "never", "--threads", "3") == "negate_patchy"


def test_tuning_on_recorded_calls(keyway, explain, monkeypatch):
    np.save("x.npy", np.ones((50, 99), np.float32))
    monkeypatch.setenv("KEYWAY_RECORD", "calls.txt")
    keyway("run", "neg", "x.npy", "-o", "y.npy", "--provider", "reference")
    monkeypatch.delenv("KEYWAY_RECORD")
    (row,) = keyway.json("tune", "--calls", "calls.txt")
    assert (row["kernel_class"], sum(row["wins"].values())) == ("elementwise", 1)
    reason = explain("neg", "f32[5000]", "--helper", "never")["negate_patchy"]["reason"]
    assert "slower" in reason
    assert "on f32[50,99]" in reason


def test_a_bad_list_of_calls_names_its_file(keyway):
    Path("calls.txt").write_text("neg f32[3]\nneg f32[3] f32[3]\n")
    assert "calls.txt" in keyway.error("tune", "--calls", "calls.txt")


def test_a_required_provider_is_never_replaced(keyway):
    np.save("x.npy", np.ones(1313, np.float32))
    run = ("run", "neg", "x.npy", "-o", "y.npy", "--require")
    assert "that length is unlucky" in keyway.error(*run, "uneven:negate_fussy")
    assert "nobody is required" in keyway.error(*run, "nobody")
    assert not Path("y.npy").exists()
    keyway(*run[:-1], "--prefer", "uneven:negate_fussy")
    np.testing.assert_array_equal(np.load("y.npy"), -np.ones(1313))


def test_an_error_from_run_is_reported_and_not_retried(keyway):
    np.save("x.npy", np.full(8, 1313, np.float32))
    message = keyway.error("run", "neg", "x.npy", "-o", "y.npy", "--prefer", "uneven:negate_fussy")
    assert "uneven:negate_fussy: that value is unlucky" in message
    assert not Path("y.npy").exists()


def test_bench_times_every_alternative_that_fits(keyway):
    rows = keyway.json("bench", "neg", "f32[1000,4]")
    assert {row["provider"] for row in rows} == {"uneven", "cpu", "reference"}
    assert [row["seconds"] for row in rows] == sorted(row["seconds"] for row in rows)
    for row in rows:
        assert (row["op"], row["workload"]) == ("neg", "f32[1000,4]")
        assert row["gb_per_second"] * row["seconds"] == pytest.approx(32000e-9)
        assert row["gflop_per_second"] * row["seconds"] == pytest.approx(4000e-9)
        assert row["roofline_share"] > 0


def test_bench_says_what_it_leaves_out(keyway, use):
    done = keyway("bench", "neg", "f32[1313]")
    assert "negate_fussy" not in done.stdout
    assert "not timed: uneven:negate_fussy: that length is unlucky" in done.stderr
    use("uneven_rebuilt")
    done = keyway("bench", "neg", "f32[64]")
    assert "uneven" not in done.stdout
    assert "not timed: uneven:negate_steady: it failed verification" in done.stderr


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_keeps_text_as_text(keyway, use):
    use("markup")
    rows = keyway.json("bench", "markup.negate", "--report", "report.html")
    page = Page(Path("report.html").read_text())
    assert (page.tags.count("svg"), page.tags.count("circle")) == (1, len(rows))
    assert "<script>alert('&')</script>" in page.text
    assert "script" not in page.tags
    assert not page.attributes & {"src", "href"}


def test_an_op_with_no_reference_stays_unverified(keyway, pack):
    (row,) = keyway.json("verify", pack("markup"), status=1)
    assert row["state"] == "unverified"
    assert "no reference" in row["reason"]
