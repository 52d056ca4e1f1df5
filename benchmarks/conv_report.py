"""Prints and draws what `conv.py` measured. As a command, it draws all such tables of a page in one chart.

python benchmarks/conv_report.py docs/performance.md docs/performance/convolution.svg
"""

import argparse
from pathlib import Path

from timing import geometric_mean

#: The sets whose untuned speed is the headline.
MAIN_SETS = "resnet50", "go"
LABELS = {
    "float16": "float16", "bfloat16": "bfloat16", "tf32": "TF32", "float32": "strict float32",
    "mma": "float16, mma.sync alone",
    "turing": "float16, shared main loop on m16n8k8", "portable16": "float16, portable kernels",
    "portable": "float32, portable kernels",
}  # fmt: skip
ALL, MAIN, WORST, SHARE = "all", " + ".join(MAIN_SETS), "worst layer", "share of tuned"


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


def summary(results):
    """A Markdown table of geometric means."""
    everything = results["rows"]
    groups = {ALL: lambda row: True, MAIN: lambda row: row["set"] in MAIN_SETS}
    groups |= {name: lambda row, name=name: row["set"] == name for name in _by(everything, "set")}
    groups = {name: belongs for name, belongs in groups.items() if any(map(belongs, everything))}
    title = f"{results['device'].split(' (')[0]}, against {results['peer'].split()[0]}"
    lines = [[title, *groups, WORST, SHARE], ["---"] * (len(groups) + 3)]
    for mode, rows in _by(everything, "mode").items():
        for column in (column for column in ("untuned", "tuned") if column in rows[0]):
            ratios = [geometric_mean(_ratios(filter(belongs, rows), column)) for belongs in groups.values()]
            ratios.append(min(_ratios(rows, column)))
            has_share = column == "untuned" and "tuned" in rows[0]
            share = f"{geometric_mean(row['tuned'] / row[column] for row in rows):.0%}" if has_share else ""
            lines.append([f"{LABELS[mode]}, {column}", *(f"{ratio:.2f}" for ratio in ratios), share])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def bfloat16_share(results):
    """A line that compares bfloat16's untuned speed with float16's, if both were measured."""
    modes = _by(results["rows"], "mode")
    if not {"float16", "bfloat16"} <= modes.keys():
        return ""
    shares = [a["untuned"] / b["untuned"] for a, b in zip(modes["float16"], modes["bfloat16"], strict=True)]
    return (
        f"bfloat16 runs at {geometric_mean(shares):.1%} of float16's speed, and at worst {min(shares):.1%}\n"
    )


def untuned_rows(text):
    """From the summaries in a Markdown text: a label, and the ratios by column."""
    for block in text.split("\n\n"):
        lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in block.splitlines()]
        if lines and WORST in lines[0]:
            title, *columns = lines[0]
            for name, *cells in (line for line in lines if line[0].endswith(", untuned")):
                ratios = {c: float(cell) for c, cell in zip(columns, cells, strict=True) if c != SHARE}
                yield f"{name.removesuffix(', untuned')}\n{title}", ratios


def draw(text, path):
    """A bar for each mode's mean over all layers, and a mark for each set and for the worst layer."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    labels, rows = zip(*untuned_rows(text), strict=True)
    figure = Figure(figsize=(9, 1.3 + 0.45 * len(rows)), layout="constrained")
    axes, places = figure.subplots(), range(len(rows))
    axes.barh(places, [row[ALL] - 1 for row in rows], 0.6, left=1, color="lightsteelblue", label="all layers")
    columns = dict.fromkeys(column for row in rows for column in row if column not in (ALL, MAIN))
    for number, column in enumerate(columns):
        style = {"color": "black", "marker": "x"} if column == WORST else {"marker": "osD^v"[number % 5]}
        axes.plot([row.get(column) for row in rows], places, linestyle="", ms=5, label=column, **style)
    for place, row in enumerate(rows):
        axes.text(1.01, place, f"{row[ALL]:.2f}×", va="center", transform=axes.get_yaxis_transform())
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(places, labels, fontsize=9)
    axes.invert_yaxis()
    axes.set_xlabel("clconv's speed over the vendor's, without tuning (geometric means)")
    figure.legend(loc="outside upper center", ncols=len(columns) + 1, frameon=False, fontsize=9)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "clconv"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("page", type=Path)
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    draw(options.page.read_text("utf-8"), options.chart)


if __name__ == "__main__":
    main()
