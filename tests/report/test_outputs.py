import itertools
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from nnsurv_sim.report.figures.catalog import SavedFigure, draw_figures
from nnsurv_sim.report.figures.comparisons import _compute_quantiles
from nnsurv_sim.report.figures.factorial import plot_nested_loop
from nnsurv_sim.report.figures.layout import create_panel_grid, use_report_style
from nnsurv_sim.report.figures.palette import assign_styles
from nnsurv_sim.report.figures.renderer import save_figure
from nnsurv_sim.report.latex_tables import format_latex_metrics_table, format_latex_table
from nnsurv_sim.report.page import render_page
from nnsurv_sim.report.text_tables import (
    format_markdown_table,
    format_terminal_table,
)
from nnsurv_sim.report.view import ResultsView
from nnsurv_sim.report.writer import write_report
from nnsurv_sim.results.tables import REPORT_NAMES
from tests.report.synthetic_results import make_learning_curve_tables, make_synthetic_tables

SPECIAL_LABELS = ["<script>", "a_b & 5%", r"_$\bad{$ |[x]*"]
LONG_LABEL = "a_method_with_a_very_long_and_descriptive_label_{}"
HUNDRED_SCENARIOS = {"shape": [f"structure_{k}" for k in range(5)], "p": [0.1, 0.3, 0.5, 0.7]}
HUNDRED_SCENARIOS |= {"n_train": [50, 100, 400, 1600, 10_000]}
EMPTY_FIGURE = SavedFigure("c", "none", "", b"", is_collapsed=False)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def parse_page(*studies):
    view = ResultsView(studies)
    return Page(render_page(view, assign_styles(view.labels), [EMPTY_FIGURE]))


def make_special_character_study():
    means = {"cox": 0.7} | dict.fromkeys(SPECIAL_LABELS, np.array([0.69, 0.69, 0.72, 0.72]))
    vary = {"n_train": [100, 400], "<i>": ["$a$", "<b>#1"]}
    options = {"references": SPECIAL_LABELS[:1], "description": "<script>", "failed": (0, 1, 0)}
    return make_synthetic_tables(means, vary, name="<script>", **options)


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    write_report([make_special_character_study()], directory := tmp_path_factory.mktemp("report"))
    return directory


def test_page_is_self_contained_and_escapes_user_text(report_directory):
    assert {path.name for path in report_directory.iterdir()} == {*REPORT_NAMES, "figures"}
    page = Page((report_directory / "report.html").read_text(encoding="utf-8"))
    assert not page.tags & {"script", "link", "events"}
    assert all(text in page.text for text in [*SPECIAL_LABELS, "<b>#1", "no <events>"])
    assert all(link.startswith(("#", "data:image/png")) for link in page.links)
    figures = {path.stem for path in (report_directory / "figures").glob("*.png")}
    assert figures == {path.stem for path in (report_directory / "figures").glob("*.pdf")}
    assert len(figures) == sum(link.startswith("data:") for link in page.links)
    assert figures == {
        *("differences_script", "spread", "training_against_test", "brier", "nested_loop"),
        *("learning_curves", "break_even_script", "kaplan_meier"),
    }


@pytest.mark.parametrize("name", ["spread", "learning_curves"])
def test_figures_show_user_text_literally(name, monkeypatch):
    view = ResultsView([make_special_character_study()])
    with use_report_style():
        figures = draw_figures(view, assign_styles(view.labels))
        figure = next(drawing.figure for drawing in figures if drawing.name == name)
        text = " ".join(text for text, _ in collect_text_boxes(figure, monkeypatch))
    assert all(label in text for label in [*SPECIAL_LABELS, "$a$", "<script>†"])


def test_a_pdf_embeds_true_type_fonts_and_letters_beyond_latin(tmp_path):
    with use_report_style():
        figure, _ = create_panel_grid(["Ωж"], height=1, x_label="Latin")
        save_figure(figure, tmp_path / "figure.png")
    pdf = (tmp_path / "figure.pdf").read_bytes()
    assert b"/Type3" not in pdf
    assert set(re.findall(rb"/FontName /\w+\+(\w+)", pdf)) == {b"DejaVuSans"}


def test_latex_and_markdown_escape_user_text(report_directory):
    latex, markdown = (
        (report_directory / f"c_index.{end}").read_text("utf-8") for end in ("tex", "md")
    )
    assert r"\textless{}script\textgreater{} & a\_b \& 5\% & \_\$\textbackslash{}bad\{\$" in latex
    assert r"| \<script\> | a_b \& 5% | \_\$\\bad{\$ \|\[x\]\* |" in markdown


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_latex_tables_compile_and_fit_the_page(report_directory, tmp_path):
    designs = (
        {},
        HUNDRED_SCENARIOS,
        {"structure": ["main_effects"], "censoring.proportion": [0.2, 0.7]},
    )
    tables = [
        format_latex_table(ResultsView([make_learning_curve_tables(10, vary)])) for vary in designs
    ]
    tables.append(
        format_latex_table(
            ResultsView([make_synthetic_tables({"λς ≥ ΩΡ": -0.2, 'a"`−∞': 0.6}, {})])
        )
    )
    tables.insert(0, (report_directory / "metrics.tex").read_text("utf-8"))
    assert r"$\lambda$$\varsigma$ $\geq$ $\Omega$P" in tables[-1]
    assert r"\textminus{}0." in tables[-1]
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        + "\\clearpage\n".join([(report_directory / "c_index.tex").read_text("utf-8"), *tables])
        + r"\end{document}",
        encoding="utf-8",
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    log = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "Overfull" not in log
    assert "too large" not in log


@pytest.mark.parametrize(("replicates", "cell"), [(9, "0.712 (0.007)"), (5000, "0.7123 (0.0003)")])
def test_means_are_rounded_to_the_first_digit_of_their_mcse(replicates, cell):
    study = make_synthetic_tables({"cox": 0.71234, "mlp_fs": 0.9}, replicates=replicates)
    assert f"| cox | {cell} |" in format_markdown_table(ResultsView([study]))
    assert rf"cox & {cell} \\" in format_latex_table(ResultsView([study]))


def test_latex_metrics_table_has_a_column_per_metric_and_a_table_per_scenario():
    means = {"cox": np.array([0.6, 0.7]), "mlp_fs": np.array([0.8, 0.5])}
    study = make_synthetic_tables(means, {"n_train": [100, 400]}, judge_by="brier")
    _, first, second = format_latex_metrics_table(ResultsView([study])).split(r"\begin{table}")
    assert r"{Brier score\\(lower)} & \shortstack[c]{Harrell's C\\(higher)}" in first
    assert r"cox & 0.200 & 0.600 \\" in first  # the synthetic Brier score is (1 - C) / 2
    assert r"mlp\_fs & \textbf{0.100} & \textbf{0.800} \\" in first
    assert r"\caption{n\_train=400." in second
    assert r"cox & \textbf{0.150} & \textbf{0.700} \\" in second


def test_terminal_marks_methods_tied_with_the_best():
    means = {"true_model": 0.8, "cox": 0.7, "mlp_fs": 0.72, "rbf_fs": 0.719, "rbf_bj": 0.717}
    lines = format_terminal_table([make_synthetic_tables(means, failed=(0, 1, 0))]).splitlines()
    marked = {line.split()[0]: line.split()[1][5:] for line in lines if line.startswith((*means,))}
    assert marked == {"true_model": "", "cox": "!", "mlp_fs": "*", "rbf_fs": "*", "rbf_bj": ""}


@pytest.mark.parametrize("vary", [{}, HUNDRED_SCENARIOS])
def test_the_terminal_table_fits_80_columns(vary, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = format_terminal_table(
        [
            make_learning_curve_tables(
                20, vary, LONG_LABEL, name="n" * 90, real=True, failed=(0, 1, 0)
            )
        ]
    )
    assert max(map(len, text.splitlines())) <= 80
    assert "label_9" in text
    assert "MCSE" not in text


def test_the_terminal_table_needs_no_drawing_library():
    code = (
        "import sys, nnsurv_sim.report.text_tables; "
        "print({'matplotlib', 'jinja2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_incomplete_study_starts_with_a_warning():
    study = make_learning_curve_tables(3, {"n_train": [100, 200]}, missing=np.s_[1, :, 10:])
    sentence = "trial is unfinished: 110 of 200 replicates are done."
    assert format_terminal_table([study]).startswith(sentence)
    assert sentence in parse_page(study).text.partition("Findings")[0]
    assert sentence in format_latex_table(ResultsView([study]))
    assert "unfinished" not in parse_page(make_learning_curve_tables(3, {})).text


def test_splitting_noise_is_never_called_monte_carlo_error():
    text = parse_page(make_learning_curve_tables(2, {}, real=True)).text
    assert "(95% confidence interval)" in text
    assert "Monte Carlo" not in text
    assert "MCSE" not in text


def test_joined_studies_match_methods_by_label():
    first = make_synthetic_tables({"cox": 0.6, "a": 0.7}, name="first")
    second = make_synthetic_tables({"b": 0.8, "cox": 0.65}, name="second", replicates=50)
    lines = format_markdown_table(ResultsView([first, second])).splitlines()
    assert lines[0] == "| Scenario | cox | a | b |"
    assert lines[3] == "| second | 0.650 (0.003) | – | **0.800** (0.003) |"


def test_failed_and_unconverged_fits_are_marked_in_every_table():
    means = {"cox": 0.7, "cox_splines": 0.9, "mlp_fs": 0.8}
    study = make_synthetic_tables(means, failed=(0, 0, 0), not_converged=np.s_[0, 1])
    view, lines = ResultsView([study]), format_terminal_table([study]).splitlines()
    marks = [line.split()[1][5:] for line in lines if line.startswith((*means,))]
    assert marks == ["!", "?", "*"]
    assert "| cox | 0.700† (0.002) |\n| cox_splines | 0.900‡ (0.002) |" in format_markdown_table(
        view
    )
    assert r"cox\_splines & 0.900\ddag{} (0.002)" in format_latex_table(view)
    for text in (
        format_markdown_table(view),
        format_latex_table(view),
        parse_page(study).text,
    ):
        assert "did not converge" in text


def test_wide_table_escapes_its_headings():
    page = parse_page(make_learning_curve_tables(12, {"s": [1, 2]}, "<script>_long_label_{}"))
    assert "wbr" in page.tags
    assert "script" not in page.tags


def test_one_replicate_marks_no_method_as_best():
    assert "*" not in format_terminal_table([make_learning_curve_tables(4, {}, replicates=1)])


@pytest.mark.parametrize(("by", "best"), [("brier", "mlp_fs"), ("calibration_slope", "cox")])
def test_tables_follow_the_direction_of_judge_by(by, best):
    study = make_synthetic_tables(
        {"cox": 0.6, "rbf_fs": 0.7, "mlp_fs": 0.8}, slopes=[1.1, 1.4, 0.7], judge_by=by
    )
    assert re.findall(r"^(\w+) +\S+\*", format_terminal_table([study]), re.MULTILINE) == [best]
    assert re.findall(r"\| (\w+) \| \*\*", format_markdown_table(ResultsView([study]))) == [best]


def draw_named_figure(study, name):
    view = ResultsView([study])
    with use_report_style():
        return next(
            d.figure for d in draw_figures(view, assign_styles(view.labels)) if d.name == name
        )


def test_a_factorials_panels_follow_its_factors_and_share_their_scale():
    panels = draw_named_figure(
        make_learning_curve_tables(3, {"a": [1, 2, 3, 4], "b": [1, 2]}), "differences_cox"
    ).axes
    columns = {}
    for panel in panels:
        columns.setdefault(panel.get_position().x0, set()).add(panel.get_title("left")[-3:])
    assert list(columns.values()) == [{"b=1"}, {"b=2"}]
    assert len({panel.get_xlim() for panel in panels}) == 1


def test_the_map_sets_the_best_network_against_cox_and_the_best_regression():
    means = {"cox": 0.6, "cox_splines": [0.7, 0.7, 0.7, 0.7, 0.75, 0.8], "mlp_fs": 0.75}
    study = make_synthetic_tables(
        means | {"rbf_fs": 0.65}, {"effect": [*"abc"], "n_train": [400, 100]}
    )
    against_cox, fair = (
        {text.get_position(): (text.get_text(), text.get_weight()) for text in panel.texts}
        for panel in draw_named_figure(study, "network_map").axes
    )
    assert against_cox[0, 2] == ("+0.150", "bold")
    assert (fair[0, 2], fair[1, 2]) == (("−0.050", "bold"), ("+0.000", "normal"))


def test_quantiles_skip_missing_replicates():
    values = np.random.default_rng(0).normal(size=(2, 3, 11))
    values[0, 1, 3:8] = np.nan
    assert _compute_quantiles(values, [0.1, 0.5]) == pytest.approx(
        np.nanquantile(values, [0.1, 0.5], -1)
    )


def test_twenty_methods_have_twenty_colours_and_built_in_ones_keep_theirs():
    styles = assign_styles(ResultsView([make_learning_curve_tables(20, {})]).labels)
    assert len({style.colour for style in styles.values()}) == 20
    assert assign_styles(["mine", "mlp_fs"])["mlp_fs"] == styles["mlp_fs"]


def test_large_nested_loop_plot_is_split_at_whole_cycles_and_keeps_all_scenarios():
    view = ResultsView([make_learning_curve_tables(2, HUNDRED_SCENARIOS)])
    parts = list(plot_nested_loop(view, assign_styles(view.labels)))
    lines = [part.figure.axes[0].lines[0].get_xydata()[1::3] for part in parts]
    assert [len(line) for line in lines] == [20] * 5
    assert np.concatenate(lines).T.tolist() == [list(range(1, 101)), list(view.mean[:, 0])]


def collect_text_boxes(figure, monkeypatch):
    """Return each rendered text with its bounding box. Ticks beyond an axis are not rendered."""
    boxes, draw = [], Text.draw

    def record_text(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text():
            boxes.append((text.get_text(), Text.get_window_extent(text, renderer)))

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", record_text)
        FigureCanvasAgg(figure).draw()
    return boxes


@pytest.mark.parametrize(
    "studies",
    [
        lambda: [make_learning_curve_tables(20, {}, LONG_LABEL)],
        lambda: [make_learning_curve_tables(2, HUNDRED_SCENARIOS)],
        lambda: [
            make_learning_curve_tables(
                12, {"n_train": [*range(100, 800, 100)], LONG_LABEL: ["W" * 50, "b"]}, LONG_LABEL
            )
        ],
        lambda: [
            make_learning_curve_tables(3, {}, replicates=1),
            make_learning_curve_tables(2, {}, name="real", real=True, failed=np.s_[:]),
        ],
        lambda: [
            make_learning_curve_tables(2, {"n_train": [10, 20], "s": [1, 2]}, missing=np.s_[1:])
        ],
    ],
    ids=["many methods", "many scenarios", "long names", "no values", "mostly missing"],
)
def test_no_text_in_a_figure_is_clipped_or_overlaps(studies, monkeypatch):
    view = ResultsView(studies())
    assert "nan" not in parse_page(*view.studies).text.split()
    with use_report_style():
        for drawing in draw_figures(view, assign_styles(view.labels)):
            boxes, frame = collect_text_boxes(drawing.figure, monkeypatch), drawing.figure.bbox
            assert boxes
            for text, box in boxes:
                assert frame.contains(*box.min), (drawing.name, text)
                assert frame.contains(*box.max), (drawing.name, text)
            for (a, one), (b, other) in itertools.combinations(boxes, 2):
                assert not one.overlaps(other), (drawing.name, a, b)
