"""Prints results as a Markdown table, a row at a time."""

import statistics
import textwrap
from collections.abc import Iterable

from bench.race import OURS, Row


def print_cells(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def value_cell(row: Row, runtime: str) -> str:
    if runtime in row.values:
        value = row.values[runtime]
        memory = f" ({row.peak_mib[runtime]:.0f} MiB)" if runtime in row.peak_mib else ""
        return (f"{value:.3g}" if value < 100 else f"{value:.0f}") + memory
    return row.failures.get(runtime, "").partition(":")[0]


def misses(row: Row) -> bool:
    ratio = row.ratio()
    return ratio is not None and row.target is not None and ratio < row.target


def print_table(runtimes: list[str], results: Iterable[Row], explain_peers: bool) -> list[Row]:
    """Prints each row as it arrives, then the geometric mean and the failures."""
    columns = ["Workload", *runtimes, "Ratio", "Target", "Error"]
    print_cells(columns)
    print_cells(["---"] + ["--:"] * (len(columns) - 1))
    rows = []
    for row in results:
        rows.append(row)
        ratio = row.ratio()
        print_cells(
            [
                row.name,
                *(value_cell(row, runtime) for runtime in runtimes),
                f"{ratio:.2f}" if ratio else "",
                f"{row.target:g}{' missed' if misses(row) else ''}" if row.target else "",
                f"{row.error:.0e}" if row.error is not None else "",
            ]
        )
    print()
    if ratios := {row.name: ratio for row in rows if (ratio := row.ratio())}:
        worst = min(ratios, key=ratios.__getitem__)
        print(
            f"Geometric mean {statistics.geometric_mean(ratios.values()):.2f} over {len(ratios)} of {len(rows)} rows; "
            f"{sum(map(misses, rows))} missed the target; the lowest is {ratios[worst]:.2f} ({worst}).\n"
        )
    for row in rows:
        for runtime, reason in row.failures.items():
            if runtime == OURS or explain_peers:
                print(f"- {row.name}: {runtime} {textwrap.shorten(reason, 400)}")
    return rows
