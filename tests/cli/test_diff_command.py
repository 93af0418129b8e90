"""keyway diff, on the loader's test packs."""

import pytest


@pytest.fixture
def packs(build_dir):
    return build_dir / "tests" / "loader" / "packs"


def test_a_rebuild_with_the_same_contracts_changes_nothing(keyway, packs):
    assert keyway.json("diff", packs / "good.so", packs / "good_rebuilt.so") == []


def test_only_a_lost_key_fails(keyway, packs):
    narrow, wide = packs / "good.so", packs / "good_extended.so"
    (added,) = keyway.json("diff", narrow, wide)
    assert (added["change"], added["breaking"]) == ("added", False)
    assert (added["op"], added["dtypes"], added["device"]) == ("relu", ["f64", "f64"], "cpu")

    report = keyway("diff", wide, narrow, status=1).stdout
    assert "removed" in report and "relu(f64, f64)" in report


def test_a_weakened_claim_shows_both_values(keyway, packs):
    old, new = packs / "good.so", packs / "good_narrowed.so"
    (change,) = keyway.json("diff", old, new, status=1)
    assert (change["what"], change["old"], change["new"]) == ("when", "none", "numel(x) > 8")


def test_a_bad_file_is_named(keyway, packs):
    assert "corrupt.so" in keyway.error("diff", packs / "good.so", packs / "corrupt.so")
    keyway("diff", packs / "good.so", status=2)
