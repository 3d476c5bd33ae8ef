"""The figures of a run, as a Markdown table and as a chart."""

from dataclasses import dataclass
from html import escape

COLUMNS = {"Work": 54, "Measured": 10, "Beside": 34, "Ratio": 9, "Target": 18}

# The chart's sections.
PLAIN_NGINX = "CPU time per request, beside plain nginx"
OTHER_SERVERS = "CPU time per request, beside other servers"

WIDTH, BAR_START, LONGEST_BAR = 860, 290, 370


@dataclass
class Row:
    work: str
    figure: float
    baseline: float | None = None
    against: str = ""
    target: float | None = None
    unit: str = "µs"
    section: str | None = None

    @property
    def score(self):
        """What the target limits: the ratio, or with no baseline the figure."""
        return self.figure / self.baseline if self.baseline else self.figure

    def cells(self):
        baseline = ratio = target = ""
        if self.baseline:
            baseline = f"{self.against}, {self.baseline:,.1f} {self.unit}"
            ratio = f"{self.score:.3g} ×"
        if self.target:
            verdict = "met" if self.score <= self.target else "MISSED"
            target = f"≤ {self.target} {'×' if self.baseline else self.unit}, {verdict}"
        return self.work, f"{self.figure:,.1f} {self.unit}", baseline, ratio, target


def print_line(cells):
    padded = (cell.ljust(width) for cell, width in zip(cells, COLUMNS.values(), strict=True))
    print("|", " | ".join(padded), "|", flush=True)


def print_head():
    print_line(COLUMNS)
    print_line(["---"] * len(COLUMNS))


def markdown(rows):
    """The table for the documentation, which has no targets."""
    lines = [list(COLUMNS), ["---"] * len(COLUMNS), *(row.cells() for row in rows)]
    return "\n".join(f"| {' | '.join(cells[:-1])} |" for cells in lines)


def chart(rows):
    """An SVG image.  The baselines of a section are equally long, so its bars show ratios."""
    elements, y = [], 0

    def text(x, y, content, style=""):
        content = escape(content.replace("`", ""), quote=False)
        elements.append(f'<text x="{x}" y="{y}"{style}>{content}</text>')

    def bar(y, length, height, color, label, style=""):
        length = max(round(length), 1)
        size = f'width="{length}" height="{height}"'
        elements.append(f'<rect x="{BAR_START}" y="{y}" {size} fill="{color}"/>')
        text(BAR_START + length + 6, y + height // 2 + 5, label, style)

    for section in (PLAIN_NGINX, OTHER_SERVERS):
        if not (shown := [row for row in rows if row.section == section]):
            continue
        unit = LONGEST_BAR / max(1, *(row.score for row in shown))
        text(12, y + 24, f"{section} (each grey bar is 1 ×)", ' font-weight="bold"')
        y += 44
        for row in shown:
            work, figure, baseline, ratio, _ = row.cells()
            text(BAR_START - 10, y + 21, work, ' text-anchor="end"')
            bar(y, unit * row.score, 17, "#2563eb", f"{figure}, {ratio}")
            bar(y + 19, unit, 13, "#b6bcc6", baseline, ' fill="#59636e"')
            y += 44

    font = 'font-family="sans-serif" font-size="13" fill="#1f2328"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y}" {font}>',
            "<title>CPU time per request</title>",
            f'<rect width="{WIDTH}" height="{y}" fill="#fff"/>',
            *elements,
            "</svg>\n",
        ]
    )
