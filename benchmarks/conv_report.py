"""Prints and draws what `conv.py` measured. Given several of its JSON files, it draws them in one chart.

python benchmarks/conv_report.py gpu.json cpu.json --chart docs/performance/convolution.svg
"""

import argparse
import json
from pathlib import Path

from timing import geometric_mean

#: The sets whose untuned speed is the headline.
MAIN_SETS = "resnet50", "go"
LABELS = {
    "float16": "float16", "tf32": "TF32", "float32": "strict float32", "mma": "float16, mma.sync alone",
    "portable": "float32, portable kernels alone",
}  # fmt: skip


def print_row(row):
    columns = [column for column in ("untuned", "tuned") if column in row]
    ours = "".join(f"  {c} {row[c] * 1e6:8.1f} µs {row['peer'] / row[c]:5.2f}×" for c in columns)
    print(f"{row['layer']:36} peer {row['peer'] * 1e6:8.1f} µs{ours}  {row.get('choice', '')}", flush=True)


def _by(rows, field):
    return {
        key: [row for row in rows if row[field] == key] for key in dict.fromkeys(row[field] for row in rows)
    }


def _ratios(rows, column):
    return [row["peer"] / row[column] for row in rows]


def print_summary(results):
    """A Markdown table of geometric means."""
    everything = results["rows"]
    groups = {"all": lambda row: True, " + ".join(MAIN_SETS): lambda row: row["set"] in MAIN_SETS}
    groups |= {name: lambda row, name=name: row["set"] == name for name in _by(everything, "set")}
    groups = {name: belongs for name, belongs in groups.items() if any(map(belongs, everything))}
    print(f"\n| | {' | '.join(groups)} | worst layer | share of tuned |\n|{'---|' * (len(groups) + 3)}")
    for mode, rows in _by(everything, "mode").items():
        for column in (column for column in ("untuned", "tuned") if column in rows[0]):
            cells = [
                f"{geometric_mean(_ratios(filter(belongs, rows), column)):.2f}" for belongs in groups.values()
            ]
            cells.append(f"{min(_ratios(rows, column)):.2f}")
            has_share = column == "untuned" and "tuned" in rows[0]
            cells.append(
                f"{geometric_mean(row['tuned'] / row[column] for row in rows):.0%}" if has_share else ""
            )
            print(f"| {LABELS[mode]}, {column} | {' | '.join(cells)} |")
    if "host" in results:
        print(f"\nHost time for a warm layer(tensor): {results['host'] * 1e6:.1f} µs")


def draw(all_results, path):
    """One line for each device and mode, with a dot for each layer and a bar at their geometric mean."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    lines = [
        (results, mode, rows)
        for results in all_results
        for mode, rows in _by(results["rows"], "mode").items()
    ]
    figure = Figure(figsize=(9, 1.1 + 0.5 * len(lines)), layout="constrained")
    axes, labels = figure.subplots(), []
    for place, (results, mode, rows) in enumerate(lines):
        column = "tuned" if "tuned" in rows[0] else "untuned"
        ratios = _ratios(rows, column)
        mean = geometric_mean(ratios)
        spread = [place + 0.5 * (n / len(rows) - 0.5) for n in range(len(rows))]
        axes.scatter(ratios, spread, s=12, color="tab:blue", alpha=0.5, linewidths=0)
        axes.vlines(mean, place - 0.35, place + 0.35, color="tab:red")
        axes.text(
            1.01, place, f"{mean:.2f}×", va="center", color="tab:red", transform=axes.get_yaxis_transform()
        )
        labels.append(
            f"{LABELS[mode]}, {column}\n{results['device'].split(' (')[0]}, against {results['peer'].split()[0]}"
        )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(lines)), labels, fontsize=9)
    axes.invert_yaxis()
    axes.set_xlabel("clconv's speed over the vendor's: each layer, and their geometric mean")
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "clconv"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    all_results = [json.loads(path.read_text()) for path in options.results]
    for results in all_results:
        print(f"\n{results['device']} against {results['peer']}")
        print_summary(results)
    if options.chart:
        draw(all_results, options.chart)


if __name__ == "__main__":
    main()
