"""A bar chart of one table, as SVG."""

from html import escape

from harness import Samples

_LABELS, _BARS, _ROW, _TOP = 200, 400, 30, 44


def bars(title: str, samples: dict[str, Samples]) -> str:
    medians = sorted((each.at(50) * 1000, name) for name, each in samples.items())
    width, height = _LABELS + _BARS + 90, _TOP + _ROW * len(medians) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">',
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
        f'<text x="14" y="26" font-weight="bold">{escape(title)} (median; shorter is faster)</text>',
    ]
    for row, (median, name) in enumerate(medians):
        top, length = _TOP + row * _ROW, _BARS * median / medians[-1][0]
        colour = "#2563eb" if name.startswith("skillcell") else "#9ca3af"
        parts += [
            f'<text x="{_LABELS - 10}" y="{top + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LABELS}" y="{top}" width="{length:.0f}" height="20" fill="{colour}"/>',
            f'<text x="{_LABELS + length + 6:.0f}" y="{top + 15}">{median:.2f} ms</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
