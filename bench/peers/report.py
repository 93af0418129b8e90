"""Tables and a plot of a run. `python bench/peers/report.py FOLDER` draws them again."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

Row = dict[str, Any]

# Ops of single models and of ggml's vocabulary. They are listed, but are in no mean.
SPECIALISED = set(
    """elu gelu_quick hardsigmoid hardswish expm1 softplus xielu trunc leaky_relu silu_backward fill
    arange tile tile_backward diag_embed set_rows count_equal argsort top_k group_norm l2_norm
    rope_pos_backward timestep_embedding matmul_id solve_tri im2col col2im im2col3d conv3d
    pool2d_backward interpolate window_partition window_unpartition get_rel_pos add_rel_pos ssm_scan
    rwkv_wkv6 gated_linear_attn rwkv_wkv7 gated_delta_net gated_delta_net_replay lightning_indexer
    hc_comb hc_comb_backward hc_pre hc_post soft_cross_entropy soft_cross_entropy_backward
    adamw_step sgd_step conv2d_nhwc conv2d_nhwc_winograd pool2d_nhwc""".split()
)
# A ratio below this is a loss.
LOSS = 0.9
PROGRESS_HEADER = "threads  Keyway us  ratio  roof  call, and the peers' us"


def fastest_peer(row: Row) -> str | None:
    peers = (name for name in row["seconds"] if name != "Keyway")
    return min(peers, key=row["seconds"].get, default=None)


def ratio(row: Row) -> float:
    return float(row["seconds"][fastest_peer(row)] / row["seconds"]["Keyway"])


def is_loss(row: Row) -> bool:
    return fastest_peer(row) is not None and ratio(row) < LOSS


def group(row: Row) -> str:
    is_large = row["op"] in ("matmul", "linear") and row["flops"] >= 1e9
    return "matmul, large" if is_large and row["flops"] > 100 * row["bytes"] else row["family"]


def counted(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if fastest_peer(row) and row["op"] not in SPECIALISED]


def progress(row: Row) -> str:
    peers = ", ".join(
        f"{name} {seconds * 1e6:.1f}"
        for name, seconds in reversed(row["seconds"].items())
        if name != "Keyway"
    )
    return (
        f"{row['threads']:7} {row['seconds']['Keyway'] * 1e6:10.1f} "
        f"{f'{ratio(row):.2f}' if peers else '':>6} {row['roofline_share']:5.0%}  "
        f"{row['op']} {row['call']}  | {peers}"
    )


def table(header: Sequence[str], lines: Iterable[Sequence[Any]], labels: int = 1) -> str:
    rule = ["---"] * labels + ["---:"] * (len(header) - labels)
    return "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in (header, rule, *lines))


def thread_counts(rows: Iterable[Row]) -> list[int]:
    return sorted({row["threads"] for row in rows})


def summary(rows: Sequence[Row]) -> str:
    """For each family and number of threads: the geometric mean, the median and the losses."""
    rows, counts = counted(rows), thread_counts(rows)

    def line(name: str, members: Sequence[Row]) -> list[Any]:
        cells: list[Any] = [name, len(members) // len(counts)]
        for threads in counts:
            at = [row for row in members if row["threads"] == threads]
            ratios = [ratio(row) for row in at]
            cells += [f"{f(ratios):.2f}" for f in (geometric_mean, median, min)]
            cells.append(sum(map(is_loss, at)))
        return cells

    header = ["family", "calls"]
    for threads in counts:
        header += [f"mean at {threads}", "median", "worst", "losses"]
    names = sorted({group(row) for row in rows})
    lines = [line(name, [row for row in rows if group(row) == name]) for name in names]
    return table(header, [*lines, line("**all**", rows)] if rows else [])


def workload_table(rows: Sequence[Row]) -> str:
    counts = thread_counts(rows)
    calls: dict[tuple[str, str], list[Any]] = {}
    for row in rows:
        peer = fastest_peer(row)
        figure = f"{ratio(row):.2f}" if peer else ""
        calls.setdefault((row["op"], row["call"]), []).extend(
            [
                f"{row['seconds']['Keyway'] * 1e6:.1f}",
                peer or "none",
                f"**{figure}**" if is_loss(row) else figure,
                f"{row['roofline_share']:.0%}",
            ]
        )
    header = ["op", "call"]
    for threads in counts:
        header += [f"µs at {threads}", "fastest peer", "ratio", "roofline"]
    return table(header, ([op, f"`{call}`", *cells] for (op, call), cells in calls.items()), 2)


def plot(rows: Sequence[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    names = sorted({group(row) for row in rows}, reverse=True)
    counts = thread_counts(rows)
    figure = Figure(figsize=(11, 1.5 + 0.4 * len(names)), layout="constrained")
    ratios, shares = figure.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    for i, threads in enumerate(counts):
        at = [row for row in rows if row["threads"] == threads]
        heights = [names.index(group(row)) + 0.3 - 0.6 * (i + 0.5) / len(counts) for row in at]
        style = {"s": 12, "alpha": 0.6, "linewidths": 0}
        label = f"{threads} thread{'s' * (threads > 1)}"
        ratios.scatter([ratio(row) for row in at], heights, label=label, **style)
        shares.scatter([100 * min(row["roofline_share"], 1) for row in at], heights, **style)
    ratios.set_xscale("log", base=2)
    ratios.xaxis.set_major_formatter("{x:g}")
    ratios.axvline(1, color="black", linewidth=0.8)
    ratios.set(xlabel="Keyway's speed over the fastest peer's", yticks=range(len(names)))
    ratios.set_yticklabels(names)
    shares.set(xlabel="Keyway's share of the roofline, %", xlim=(0, None))
    for axes in (ratios, shares):
        axes.grid(alpha=0.25)
    figure.legend(loc="outside upper center", ncols=len(counts), frameon=False)
    figure.savefig(path, dpi=100)


def write(run: dict[str, Any], folder: Path) -> None:
    rows = run["rows"]
    if counted(rows):
        plot(counted(rows), folder / "plot.png")
    losing = {(row["op"], row["call"]) for row in rows if is_loss(row)}
    sections = {
        "Families": "![Each call's ratio and share of the roofline](plot.png)\n\n" + summary(rows),
        "Losses": workload_table([row for row in rows if (row["op"], row["call"]) in losing]),
        "Core ops": workload_table([row for row in rows if row["op"] not in SPECIALISED]),
        "Specialised ops": workload_table([row for row in rows if row["op"] in SPECIALISED]),
    }
    failures = [
        f"- `{row['op']} {row['call']}` at {row['threads']}, {name}: {' '.join(message.split())}\n"
        for row in rows
        for name, message in row["errors"].items()
    ]
    if failures:
        sections = {"Peers that failed, and were not raced": "".join(failures)} | sections
    (folder / "README.md").write_text(
        f"# Keyway beside its peers\n\nWritten by `bench/peers`, on {run['processor']}. "
        "Columns are grouped by the number of threads.\nA ratio is Keyway's speed over the fastest "
        f"peer's. A loss, in bold, is under {LOSS}.\nThe roofline is the best rate of a probe or "
        "of any library in this run. No probe measures bf16 or integer\nunits, so a product that "
        "leads on them sets its own roof. `docs/benchmarks.md` gives the method.\n\n"
        + "".join(f"- {name} {build}\n" for name, build in run["libraries"].items())
        + "".join(f"\n## {title}\n\n{text}" for title, text in sections.items())
    )


if __name__ == "__main__":
    write(json.loads(Path(sys.argv[1], "results.json").read_text()), Path(sys.argv[1]))
