"""Finding the first node on which two policies disagree."""

import numpy as np
import pytest
from graphs import BOUND, Graph

from host import Host


@pytest.fixture
def faulty(build_dir, monkeypatch, tmp_path):
    """With no evidence, which would keep the wrong kernel from running."""
    monkeypatch.setenv("KEYWAY_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("KEYWAY_PLUGIN_PATH", str(build_dir / "tests/evidence/elementwise.so"))
    return Graph(Host(ungated=True))


def test_the_first_wrong_node_is_named_with_its_kernel(faulty):
    g, data = faulty, np.float32([[1, 2, 3], [4, -1, 6]])
    x = g.leaf(data)
    g.sqrt(x, into=g.transpose(g.reshape(x, shape=[3, 2])))
    wrong = g.mark(g.relu(x), "act")
    y = g.exp(wrong)

    value, report = g.compare(y, first="reference", second="relu=faulty:relu_drops_nan")
    assert value == wrong
    assert report.replace("-nan", "nan") == (
        'relu at %4 "act" differs in y between reference:relu and faulty:relu_drops_nan: '
        "at [1,0] they give nan and 0"
    )
    assert g.compare(y, first="reference", second="relu=faulty:relu_sound") is None
    assert data.tolist() == [[1, 2, 3], [4, -1, 6]]


def test_a_tolerance_tells_rounding_from_error(g):
    y = g.sin(g.leaf(np.linspace(0, 9, 500, dtype=np.float32), flags=BOUND))
    assert g.compare(y, first="cpu", second="reference") is None
    assert g.compare(y, first="cpu", second="reference", tolerance=1e-12)[0] == y
