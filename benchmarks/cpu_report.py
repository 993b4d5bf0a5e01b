"""The table and the chart of cpu_speed.py."""

from __future__ import annotations

from html import escape
from statistics import median

ACCEL = "Accel"
BANDWIDTH_SHARE = "bandwidth share"
#: For each row, its rounds; in a round, each engine's tokens a second.
Rounds = list[dict[str, float]]
Results = dict[str, Rounds]

_COLOURS = ("#2b6cb0", "#dd8a2e", "#4a9d6e")
_LABEL_WIDTH, _PLOT_WIDTH, _MARGIN, _BAR = 290, 430, 44, 12


def ratios(rounds: Rounds, peer: str) -> list[float]:
    """Accel over the peer within each round, since a machine's speed drifts between rounds."""
    return [figures[ACCEL] / figures[peer] for figures in rounds if peer in figures]


def table(results: Results, peers: list[str]) -> str:
    titles = [title for peer in peers for title in (peer, "ratio (range)")]
    lines = [["work", "rounds", ACCEL, *titles, "of bandwidth"]]
    lines.append(["---"] * len(lines[0]))
    for row, rounds in results.items():

        def middle(key: str, style: str, rounds: Rounds = rounds) -> str:
            values = [figures[key] for figures in rounds if key in figures]
            return format(median(values), style) if values else ""

        cells = [row, str(len(rounds)), middle(ACCEL, ".1f")]
        for peer in peers:
            each = ratios(rounds, peer)
            ratio = f"**{median(each):.2f}** ({min(each):.2f}-{max(each):.2f})" if each else ""
            cells += [middle(peer, ".1f"), ratio]
        lines.append([*cells, middle(BANDWIDTH_SHARE, ".0%")])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def chart(results: Results, peers: list[str]) -> str:
    """A bar for each row and peer: Accel's speed as a multiple of the peer's."""
    bars = {
        (row, peer): median(each)
        for row, rounds in results.items()
        for peer in peers
        if (each := ratios(rounds, peer))
    }
    unit, pitch = _PLOT_WIDTH / max([1.0, *bars.values()]), (len(peers) + 1) * _BAR
    width, bottom = _LABEL_WIDTH + _PLOT_WIDTH + _MARGIN, _MARGIN + len(results) * pitch
    shapes = ['<rect width="100%" height="100%" fill="white"/>']

    def text(x: float, y: float, words: str, style: str = "") -> None:
        shapes.append(f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>')

    for place, row in enumerate(results):
        y = _MARGIN + place * pitch + (pitch - _BAR / 3) / 2
        text(_LABEL_WIDTH - _BAR, y, row, 'text-anchor="end"')
    for index, peer in enumerate(peers):
        fill = f'fill="{_COLOURS[index % len(_COLOURS)]}"'
        text(
            _LABEL_WIDTH + index * _PLOT_WIDTH / len(peers), _MARGIN / 2, f"■ Accel / {peer}", fill
        )
        for place, row in enumerate(results):
            if (row, peer) in bars:
                y, length = _MARGIN + place * pitch + index * _BAR, bars[row, peer] * unit
                size = f'width="{length:.0f}" height="{_BAR - 1}"'
                shapes.append(f'<rect x="{_LABEL_WIDTH}" y="{y}" {size} {fill}/>')
                text(_LABEL_WIDTH + length + _BAR / 3, y + _BAR - 2, f"{bars[row, peer]:.2f}x")
    even = _LABEL_WIDTH + unit
    shapes.append(f'<path d="M{even:.0f} {_MARGIN - _BAR}V{bottom}" stroke="black"/>')
    text(even, bottom + _BAR, "same speed", 'text-anchor="middle"')
    frame = f'viewBox="0 0 {width} {bottom + 2 * _BAR}" font-family="sans-serif" font-size="11"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *shapes, "</svg>\n"])
