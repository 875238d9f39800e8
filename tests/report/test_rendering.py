"""The PNG and PDF files of a figure, and the coordinates of a SquareGrid."""

import matplotlib
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.image import imread

from nnsurv_sim.report.figures.layout import SquareGrid, create_panel_grid, use_report_style
from nnsurv_sim.report.figures.palette import assign_styles
from nnsurv_sim.report.figures.renderer import DOTS_PER_INCH, save_figure


def save_example(png_path, text="title"):
    with use_report_style():
        figure, (panel,) = create_panel_grid([text], height=1, x_label=text, y_label=text)
        panel.plot([0, 1], [0, 1])
        save_figure(figure, png_path)
    return figure


@pytest.mark.parametrize("text", [r"$\not_a_command{$ costs \$5", " ", "λ 年齢"])
def test_any_text_is_saved_at_full_resolution_with_truetype_fonts(text, tmp_path):
    figure = save_example(tmp_path / "figure.png", text)
    height, width, _ = imread(tmp_path / "figure.png").shape
    assert [width, height] == pytest.approx(figure.get_size_inches() * DOTS_PER_INCH, abs=1)
    pdf = (tmp_path / "figure.pdf").read_bytes()
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf


def test_files_are_independent_of_the_date_and_the_users_rcparams(tmp_path, monkeypatch):
    save_example(tmp_path / "first.png")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    with matplotlib.rc_context({"savefig.bbox": "tight", "font.family": "serif"}):
        save_example(tmp_path / "second.png")
    for suffix in ("png", "pdf"):
        first, second = (tmp_path / f"{stem}.{suffix}" for stem in ("first", "second"))
        assert first.read_bytes() == second.read_bytes()


def test_square_grid_tick_labels_align_with_transformed_points():
    with use_report_style():
        squares = SquareGrid([*"abcdefg"], (0.07, 0.33), x_label="x")
    labels = [text for text in squares.panel.texts if text.get_text() == "0.2"]
    x_ticks = [text.get_position()[0] for text in labels if text.get_ha() == "center"]
    y_ticks = [text.get_position()[1] for text in labels if text.get_ha() == "right"]
    expected_x = [squares.transform_points(k, (0.2, 0))[0] for k in (3, 4, 5, 6)]
    assert x_ticks == pytest.approx(expected_x)
    assert y_ticks == pytest.approx([squares.transform_points(k, (0, 0.2))[1] for k in (0, 4)])


@pytest.mark.parametrize(
    "names",
    [
        ["_private", "$a_b$", "cost $5", "not yet censored, test population"],
        [f"method_{k}" for k in range(60)],
        [f"{'long_prefix_' * 2}{k}{'_long_suffix' * 2}" for k in range(5)],
        ["W" * 100, "cox", "W" * 99 + "X"],
    ],
)
def test_legend_shows_every_name_in_full_above_the_panels(names):
    with use_report_style():
        legend = [(name, {"marker": "o"}) for name in names]
        figure, (panel,) = create_panel_grid(["title"], height=1, x_label="x", legend=legend)
        renderer = FigureCanvasAgg(figure).get_renderer()
        (drawn,) = figure.legends
        extent, panel_top = drawn.get_window_extent(renderer), panel.get_tightbbox(renderer).y1
    assert [text.get_text().replace("\n", "") for text in drawn.get_texts()] == names
    assert not any(text.get_parse_math() for text in drawn.get_texts())
    assert 0 <= extent.x0 < extent.x1 <= figure.bbox.x1
    assert panel_top <= extent.y0 < extent.y1 <= figure.bbox.y1


def test_many_methods_have_distinct_styles():
    styles = assign_styles(["cox", *(f"method_{k}" for k in range(100))])
    assert len(set(styles.values())) == 101
