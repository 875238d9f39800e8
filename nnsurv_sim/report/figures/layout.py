"""The report's matplotlib style, and page-wide grids of panels.

Margins are computed from measured text widths, because matplotlib's layout engines would draw each
figure an extra time.
"""

import contextlib
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self, TypeVar

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import TextToPath
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from nnsurv_sim.core.data import Floats
from nnsurv_sim.report.figures.palette import Style
from nnsurv_sim.report.formatting import truncate_text
from nnsurv_sim.report.view import ResultsView

T = TypeVar("T")

# Lengths are in inches, and font sizes in points.
POINTS_PER_INCH = 72
FIGURE_WIDTH, MARGIN, LINE_HEIGHT = 7.2, 0.08, 0.145
LEGEND_HANDLE_WIDTH, LEGEND_ROW_HEIGHT = 0.5, 0.18
FONT_SIZE, TICK_FONT_SIZE, MAX_FACTOR_COLUMNS = 8, 7, 4
_TEXT_WIDTH_PADDING = 1.04  # keeps adjacent labels apart
MAX_PANELS, MAX_LABEL_LENGTH, MAX_TITLE_LINES = 24, 32, 4
FOREGROUND_COLOUR, GRID_COLOUR = "#333333", "#E4E4E4"
AXIS_LINE_STYLE: dict[str, Any] = {"color": "#999999", "linewidth": 0.6}

_RC_PARAMS = {
    "font.family": "DejaVu Sans",  # bundled with matplotlib
    "font.size": FONT_SIZE,
    "text.parse_math": False,  # users' labels are literal text
    "pdf.fonttype": 42,  # journals reject Type 3 fonts
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-9, 12),
    "axes.titlesize": FONT_SIZE,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.titlepad": 4,
    "axes.edgecolor": AXIS_LINE_STYLE["color"],
    "axes.linewidth": AXIS_LINE_STYLE["linewidth"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": GRID_COLOUR,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    **{
        f"{axis}tick.{name}": value
        for axis in "xy"
        for name, value in (
            ("labelsize", TICK_FONT_SIZE),
            ("color", FOREGROUND_COLOUR),
            ("major.size", 2.5),
        )
    },
}


@dataclass(frozen=True)
class ReportFigure:
    section: str
    name: str
    caption: str
    figure: Figure
    is_collapsed: bool = False
    """Hidden in the HTML report until the reader expands it."""

    def add_study_name(self, study: str) -> Self:
        return replace(self, name=f"{study}_{self.name}", caption=f"{study}. {self.caption}")

    def make_file_stem(self) -> str:
        return re.sub(r"[^a-z0-9]+", "_", self.name.lower()).strip("_")[:100]


@contextlib.contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the report's rcParams, ignoring the user's. A missing glyph is drawn as a box."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_RC_PARAMS)  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


def select_panels(
    panels: Sequence[T], noun: str, max_count: int = MAX_PANELS
) -> tuple[list[T], str]:
    """Return up to `max_count` evenly spaced panels, and a caption note if any are omitted."""
    if len(panels) <= max_count:
        return list(panels), ""
    indices = np.linspace(0, len(panels) - 1, max_count).round().astype(int)
    return [panels[k] for k in indices], f" Shown: {max_count} of the {len(panels):,} {noun}."


def count_factor_columns(view: ResultsView, excluded_factor: str = "") -> int | None:
    """Return a column count such that the last factors vary across a row of scenario panels."""
    if view.is_joined:
        return None
    levels = [scenario.factors for scenario in view.scenarios]
    counts = [
        len({str(scenario_levels[name]) for scenario_levels in levels})
        for name in levels[0]
        if name != excluded_factor
    ]
    counts = [count for count in counts if count > 1]
    columns = counts.pop() if counts else None
    while columns and len(counts) > 1 and columns * counts[-1] <= MAX_FACTOR_COLUMNS:
        columns *= counts.pop()
    return columns


def share_limits(panels: Sequence[Axes], axis: str) -> None:
    """Give all `panels` the union of their limits on `axis`, "x" or "y"."""
    limits = [
        getattr(p, f"get_{axis}lim")()
        for p in panels
        if np.isfinite(getattr(p.dataLim, f"{axis}0"))
    ]
    for panel in panels if limits else ():
        getattr(panel, f"set_{axis}lim")(np.min(limits), np.max(limits))


def compute_risk_limits(risks: ArrayLike) -> tuple[float, float]:
    """Return rounded axis limits that contain all `risks`."""
    lowest, highest = np.nanmin(np.asarray(risks)), np.nanmax(np.asarray(risks))
    step = 0.1 if highest - lowest > 0.15 else 0.02 if highest - lowest > 0.02 else 0.002
    steps = math.floor(lowest / step), math.ceil(max(highest, lowest + 1e-6) / step)
    return round(steps[0] * step, 4), round(steps[1] * step, 4)


@lru_cache(maxsize=4096)
def measure_text_width(text: str) -> float:
    """Return the padded width of `text` at FONT_SIZE, in inches."""
    font = FontProperties(size=FONT_SIZE)
    width, _, _ = TextToPath().get_text_width_height_descent(text, font, ismath=False)
    return _TEXT_WIDTH_PADDING * width / POINTS_PER_INCH


def create_panel_grid(
    titles: Sequence[str],
    *,
    height: float,
    x_label: str,
    y_label: str = "",
    row_labels: Sequence[str] = (),
    legend: Sequence[tuple[str, dict[str, Any]]] = (),
    max_columns: int = 3,
    columns: int | None = None,
    left_labels: Sequence[str] = (),
    extra_bottom_margin: float = 0.0,
    independent_y_axes: bool = False,
) -> tuple[Figure, list[Axes]]:
    """Create a figure with one panel of `height` inches per title.

    `row_labels` label y = 0, 1, ... from the top. `legend` pairs names with Line2D properties.
    `columns` is used if it fits. The left margin includes `left_labels`, which the caller draws.
    """
    row_labels = [truncate_text(label, MAX_LABEL_LENGTH) for label in row_labels]
    left = MARGIN + (
        max(map(measure_text_width, row_labels)) + 0.08 + 0.2 * bool(y_label)
        if row_labels
        else 0.75
        if independent_y_axes
        else 0.65
    )
    if left_labels:
        left += max(
            measure_text_width(truncate_text(label, MAX_LABEL_LENGTH)) for label in left_labels
        )
    spacing, right = 0.75 if independent_y_axes else 0.25, 0.25
    column_capacity = max(1, int((FIGURE_WIDTH - left - right + spacing) / (1.0 + spacing)))
    if not columns or (columns > column_capacity + 1 and not left_labels):
        columns = math.ceil(
            len(titles) / math.ceil(len(titles) / min(max_columns, column_capacity))
        )
    rows = math.ceil(len(titles) / columns)
    width = (FIGURE_WIDTH - left - right + spacing) / columns - spacing
    title_lines = [wrap_title(title, width + 0.15) for title in titles]
    above, below = LINE_HEIGHT * max(map(len, title_lines)) + 0.08, 0.28 + extra_bottom_margin
    legend_labels, legend_columns, legend_height = _arrange_legend([name for name, _ in legend])
    top = MARGIN + legend_height
    figure_height = top + rows * (above + height + below) + LINE_HEIGHT + MARGIN

    figure, panels = Figure((FIGURE_WIDTH, figure_height)), []
    for k, title in enumerate(title_lines):
        row, column = divmod(k, columns)
        x, y = (
            left + column * (width + spacing),
            figure_height - top - (row + 1) * (above + height + below),
        )
        panel = figure.add_axes(
            (
                x / FIGURE_WIDTH,
                (y + below) / figure_height,
                width / FIGURE_WIDTH,
                height / figure_height,
            )
        )
        panel.patch.set_visible(False)  # the figure background is already white
        panel.set_title("\n".join(title))
        # Placing an axis's label measures all its ticks, even if the label is empty.
        panel.xaxis.set_label_coords(0.5, 0)
        if not independent_y_axes:
            panel.yaxis.set_label_coords(0, 0.5)
        _set_tick_locator(panel.xaxis, width / 0.5)
        _set_tick_locator(panel.yaxis, height / 0.35)
        if row_labels:
            _label_rows(panel, row_labels, is_first=column == 0)
        elif column and not independent_y_axes:
            panel.tick_params(labelleft=False, left=False)
        panels.append(panel)
    figure.text(
        (left + FIGURE_WIDTH - right) / 2 / FIGURE_WIDTH,
        MARGIN / figure_height,
        x_label,
        ha="center",
        va="bottom",
    )
    middle = (figure_height - top - above + below + LINE_HEIGHT + MARGIN) / 2 / figure_height
    figure.text(MARGIN / FIGURE_WIDTH, middle, y_label, rotation=90, ha="left", va="center")
    if legend:
        figure.legend(
            [Line2D([], [], **line) for _, line in legend],
            legend_labels,
            loc="upper center",
            ncols=legend_columns,
            frameon=False,
            columnspacing=1.2,
        )
    return figure, panels


def _arrange_legend(names: Sequence[str]) -> tuple[list[str], int, float]:
    """Return the labels, the column count and the height in inches.

    A name that exceeds the figure's width is wrapped, as truncation could make two names equal.
    """
    if not names:
        return [], 0, 0.0
    available_width = FIGURE_WIDTH - 2 * MARGIN
    entry_width = max(map(measure_text_width, names)) + LEGEND_HANDLE_WIDTH
    row_count = math.ceil(len(names) / max(1, int(available_width / entry_width)))
    lines = [wrap_title(name, available_width - LEGEND_HANDLE_WIDTH) for name in names]
    line_count = row_count + sum(len(each) - 1 for each in lines)  # wrapping implies one column
    labels = ["\n".join(each) for each in lines]
    return labels, math.ceil(len(names) / row_count), LEGEND_ROW_HEIGHT * line_count + 0.06


def get_line_properties(style: Style) -> dict[str, Any]:
    """Return Line2D properties. The true model is dashed, as it is a reference."""
    return {
        "color": style.colour,
        "marker": style.marker,
        "ls": "--" if style.marker == "x" else "-",
    }


def _set_tick_locator(axis: Axis, tick_count: float) -> None:
    axis.set_major_locator(MaxNLocator(min(max(int(tick_count), 3), 8), steps=[1, 2, 5, 10]))


def _label_rows(panel: Axes, labels: Sequence[str], is_first: bool) -> None:
    """Label the rows with text artists, which draw several times faster than ticks."""
    panel.set_ylim(len(labels) - 0.4, -0.6)
    panel.yaxis.set_visible(False)
    panel.spines["left"].set_visible(False)
    blended_transform = panel.get_yaxis_transform()
    panel.hlines(
        range(len(labels)),
        0,
        1,
        transform=blended_transform,
        color=GRID_COLOUR,
        linewidth=0.5,
        zorder=0,
    )
    x = -0.06 / (panel.get_position().width * FIGURE_WIDTH)
    for y, label in enumerate(labels if is_first else ()):
        panel.text(x, y, label, transform=blended_transform, ha="right", va="center_baseline")


def wrap_title(title: str, width: float) -> list[str]:
    """Wrap to `width` inches. A truncated title keeps its end, which identifies the scenario."""
    length = max(4, int(len(title) * width / max(measure_text_width(title), 0.01)))
    while True:
        lines = textwrap.wrap(title, length, break_on_hyphens=False)
        if len(lines) > MAX_TITLE_LINES:
            lines[MAX_TITLE_LINES - 1 :] = [
                truncate_text(" ".join(lines[MAX_TITLE_LINES - 1 :]), length)
            ]
        if length == 4 or all(measure_text_width(line) <= width for line in lines):
            return lines
        length -= 1


# In inches, which are also the units of the axes.
GRID_WIDTH, COLUMN_SPACING, ROW_SPACING = FIGURE_WIDTH - 0.9, 0.25, 0.36
TICK_LENGTH, TICK_LABEL_OFFSET, TITLE_OFFSET = 0.035, 0.083, 0.056
MAX_COLUMNS, MIN_COLUMNS = 5, 3


class SquareGrid:
    """Square plots with common limits, drawn in a single Axes because one Axes each is slow."""

    def __init__(
        self, titles: Sequence[str], limits: tuple[float, float], **grid_options: Any
    ) -> None:
        """`grid_options` are the axis labels and legend of `create_panel_grid`."""
        count = len(titles)
        columns = max(math.ceil(count / math.ceil(count / MAX_COLUMNS)), MIN_COLUMNS)
        self._limits, self._side = limits, (GRID_WIDTH + COLUMN_SPACING) / columns - COLUMN_SPACING
        lines = [wrap_title(title, self._side + 0.15) for title in titles]
        pitch = self._side + LINE_HEIGHT * max(map(len, lines)) + ROW_SPACING
        row, column = np.divmod(np.arange(count), columns)
        self._corners = np.c_[column * (self._side + COLUMN_SPACING), (row[-1] - row) * pitch]
        height = (row[-1] + 1) * pitch - ROW_SPACING
        self.figure, (self.panel,) = create_panel_grid([""], height=height, **grid_options)
        self.panel.set(xlim=(0, GRID_WIDTH), ylim=(0, height))
        self.panel.set_axis_off()

        low, high = limits
        self.draw_in_every_square([(low, high), (low, low), (high, low)], **AXIS_LINE_STYLE)
        for (x, y), title in zip(self._corners, lines, strict=True):
            self.panel.text(x, y + self._side + TITLE_OFFSET, "\n".join(title))
        self._draw_ticks(0, self._corners[-columns:], ha="center", va="top")
        self._draw_ticks(1, self._corners[::columns], ha="right", va="center_baseline")

    def transform_points(self, square: int, points: ArrayLike) -> Floats:
        """Map (x, y) data `points` in the square with index `square` to Axes coordinates."""
        return self._corners[square] + self._to_inches(points)

    def draw_in_every_square(self, points: ArrayLike, **style: Any) -> None:
        self._draw_lines(
            [self.transform_points(k, points) for k in range(len(self._corners))], **style
        )

    def _to_inches(self, values: ArrayLike) -> Floats:
        low, high = self._limits
        return (np.asarray(values) - low) / (high - low) * self._side

    def _draw_lines(self, lines: list[Any], **style: Any) -> None:
        self.panel.add_collection(LineCollection(lines, clip_on=False, **style), autolim=False)

    def _draw_ticks(self, axis: int, corners: Floats, **alignment: Any) -> None:
        low, high = self._limits
        ticks = np.round(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high), 9) + 0.0
        decimals = max(0, -math.floor(math.log10(ticks[1] - ticks[0]) + 1e-6))
        along, inwards, tick_marks = np.eye(2)[axis], np.eye(2)[1 - axis], []
        for corner in corners:
            for tick in ticks[(low <= ticks) & (ticks <= high)]:
                tick_position = corner + along * self._to_inches(tick)
                tick_marks.append([tick_position, tick_position - TICK_LENGTH * inwards])
                x, y = tick_position - TICK_LABEL_OFFSET * inwards
                tick_label = f"{tick:.{decimals}f}"
                self.panel.text(
                    x, y, tick_label, size=TICK_FONT_SIZE, color=FOREGROUND_COLOUR, **alignment
                )
        self._draw_lines(tick_marks, color=FOREGROUND_COLOUR, linewidth=0.8)
