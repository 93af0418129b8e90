"""Facts about the catalogue as a whole."""

import collections

import op_reference


def test_the_op_reference_is_current(build_dir):
    written = op_reference.PAGE.read_text("utf-8")
    assert written == op_reference.render(build_dir), "run scripts/op_reference.py"


def test_every_op_is_implemented_on_reference_and_cpu(host):
    providers = collections.defaultdict(set)
    for kernel in host.query("kernels"):
        providers[kernel["op"], tuple(kernel["dtypes"])].add(kernel["provider"])
    ops = host.query("ops")
    assert {op["name"] for op in ops if op["status"] == "implemented"} == {
        op for op, _ in providers
    }
    assert [key for key, names in providers.items() if "reference" not in names] == []
    # Some ops have f64 only so that the others can be judged by it.
    alone = [key for key, names in providers.items() if "cpu" not in names and "f64" not in key[1]]
    assert alone == []
