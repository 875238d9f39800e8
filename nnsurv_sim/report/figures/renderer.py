"""Write a figure as PNG and PDF."""

from pathlib import Path

from matplotlib.figure import Figure

DOTS_PER_INCH = 200


def save_figure(figure: Figure, png_path: Path) -> None:
    """Write `png_path` and a PDF with the same stem. Call it inside `use_report_style`."""
    png_path.parent.mkdir(exist_ok=True)
    figure.savefig(png_path, dpi=DOTS_PER_INCH)
    # Without a creation date, the same results give a byte-identical file.
    figure.savefig(png_path.with_suffix(".pdf"), metadata={"CreationDate": None})
