"""Run benchmarks and studies, and print their results as Markdown."""

import argparse
import math
import os
import platform
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.harness import Benchmark, Measurement, run_benchmark
from benchmarks.options import add_common_options, append_record, select_groups

_HEADER = (
    "| Benchmark | Time | Peer | Peer time | Speedup | Fit only | Target | Objective | Peer objective "
    "| Peak MB, ours / peer |\n|---|--:|---|--:|--:|--:|--:|--:|--:|--:|"
)
_NOT_MEASURED = Measurement(math.nan, math.nan, math.nan, 0)
_MAX_RERUN_RATIO = 2


def _is_worse(objective: float, reference: float, tolerance: float) -> bool:
    return objective > reference + abs(reference) * tolerance


def _is_ours_worse(benchmark: Benchmark, ours: Measurement, peer: Measurement) -> bool:
    return not benchmark.peer_row_count and _is_worse(ours.objective, peer.objective, benchmark.tolerance)


def _select_fastest_peer(peers: dict[str, Measurement], tolerance: float) -> str:
    """Return the fastest peer whose objective is within `tolerance` of the best peer's, or "" if there is none."""
    best_objective = min((peer.objective for peer in peers.values()), default=math.nan)
    eligible = [name for name, peer in peers.items() if not _is_worse(peer.objective, best_objective, tolerance)]
    return min(eligible, key=lambda name: peers[name].seconds, default="")


def _format_number(value: float, template: str) -> str:
    return "" if math.isnan(value) else template.format(value)


def _format_row(benchmark: Benchmark, ours: Measurement, peer_name: str, peer: Measurement) -> str:
    is_worse = _is_ours_worse(benchmark, ours, peer)
    speedup = peer.seconds / ours.seconds
    cells = (
        benchmark.name,
        f"{ours.seconds:.3g} s",
        peer_name,
        _format_number(peer.seconds, "{:.3g} s"),
        _format_number(speedup, "**{:.2f}x**" if speedup < 1 else "**{:.1f}x**"),
        _format_number(peer.fit_seconds / ours.fit_seconds, "{:.1f}x"),
        f"{round(benchmark.target_speedup, 2):g}x",
        _format_number(ours.objective, "{:.7g}") + (" (worse)" if is_worse else ""),
        _format_number(peer.objective, "{:.7g}"),
        " / ".join(f"{side.peak_bytes / 1e6:.0f}" for side in (ours, peer) if side.peak_bytes),
    )
    return f"| {' | '.join(cells)} |"


class _Comparison(NamedTuple):
    seed: int
    ours: Measurement
    peers: dict[str, Measurement]
    fastest_peer: str

    @property
    def speedup(self) -> float:
        return self.peers.get(self.fastest_peer, _NOT_MEASURED).seconds / self.ours.seconds


def _compare_seeds(group: str, benchmark: Benchmark, options: argparse.Namespace) -> Iterator[_Comparison]:
    """Later seeds leave out the peers that were far slower than the fastest eligible one."""
    peer_names = [] if options.no_peers else list(benchmark.peers)
    for seed in range(options.seed, options.seed + options.seed_count):
        ours, peers = run_benchmark(group, benchmark, seed, options.scale, peer_names)
        fastest = _select_fastest_peer(peers, benchmark.peer_tolerance or benchmark.tolerance)
        peer_names = [name for name in peers if peers[name].seconds <= _MAX_RERUN_RATIO * peers[fastest].seconds]
        yield _Comparison(seed, ours, peers, fastest)


def _report_benchmark(group: str, benchmark: Benchmark, options: argparse.Namespace) -> None:
    """Report the seed with the lowest speedup. A seed on which our objective is worse takes precedence."""

    def get_rank(comparison: _Comparison) -> tuple[bool, float]:
        peer = comparison.peers.get(comparison.fastest_peer, _NOT_MEASURED)
        speedup = comparison.speedup if comparison.peers else 1 / comparison.ours.seconds
        return not _is_ours_worse(benchmark, comparison.ours, peer), speedup

    lowest = min(_compare_seeds(group, benchmark, options), key=get_rank)
    seed, ours, peers, fastest = lowest
    for name in peers if options.all_peers and peers else [fastest]:
        print(_format_row(benchmark, ours, name, peers.get(name, _NOT_MEASURED)), flush=True)
    outcome = {"peer": fastest or None, "speedup": lowest.speedup, "target": benchmark.target_speedup, "seed": seed}
    append_record(options.json, {"group": group, "name": benchmark.name} | ours._asdict() | outcome)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add_common_options(parser)
    parser.add_argument("--no-peers", action="store_true", help="time only our side")
    parser.add_argument("--all-peers", action="store_true", help="print a row for each peer, not only the fastest")
    parser.add_argument(
        "--seed-count", type=int, default=1, metavar="N", help="run N seeds from --seed, and report the lowest speedup"
    )
    parser.add_argument("--list", action="store_true", help="print the selected groups and names, and run nothing")
    options = parser.parse_args()
    if options.list:
        for group, benchmarks, studies in select_groups(options):
            print(group, *(item.name for item in (*benchmarks, *studies)), sep="\n    ")
        return

    seeds = (
        f"Seed {options.seed}"
        if options.seed_count == 1
        else f"The lowest of {options.seed_count} seeds from {options.seed}"
    )
    print(f"{seeds}, scale {options.scale:g}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for group, benchmarks, studies in select_groups(options):
        if benchmarks:
            print(f"\n{_HEADER}")
        for benchmark in benchmarks:
            _report_benchmark(group, benchmark, options)
        for study in studies:
            print(f"\n{study.name}\n")
            for line in study.run(options.seed, options.scale):
                print(line, flush=True)


if __name__ == "__main__":
    main()
