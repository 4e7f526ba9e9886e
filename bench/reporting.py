"""Markdown tables: printed, or written into the manual."""

import math
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
END_MARKER = "<!-- end -->"


def format_row(cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def format_header(names):
    return format_row(names) + "\n" + "|---" * len(names) + "|"


def format_frame(frame, index_name):
    """The table of `frame`, whose cells are already formatted."""
    header = format_header([index_name, *frame.columns])
    return "\n".join([header, *map(format_row, frame.itertuples())])


def print_row(cells):
    print(format_row(cells), flush=True)


def print_header(names):
    print(format_header(names))


def print_frame(title, frame, index_name):
    print(f"\n## {title}\n\n{format_frame(frame, index_name)}", flush=True)


def write_frame(page, name, frame, index_name):
    """Print `frame`, and replace the table after the comment `name` in docs/`page`.md with it."""
    print_frame(name, frame, index_name)
    path, start_marker = DOCS_DIRECTORY / f"{page}.md", f"<!-- {name} -->"
    before, remainder = path.read_text("utf-8").split(start_marker)
    after = remainder.split(END_MARKER, 1)[1]
    table = format_frame(frame, index_name)
    path.write_text(f"{before}{start_marker}\n\n{table}\n\n{END_MARKER}{after}", "utf-8")


def format_cells(values, specifier):
    """Format a series or frame of numbers, with an empty cell for NaN."""
    return values.map(lambda value: "" if math.isnan(value) else format(value, specifier))


def format_range(values, format_value):
    """The minimum and maximum of `values`, or one of them if they are formatted alike."""
    extremes = (min(values), max(values)) if len(values) else ()
    return " to ".join(dict.fromkeys(map(format_value, extremes)))


def format_ratio(ratio):
    digit_count = 2 if ratio < 1 else 1 if ratio < 10 else 0
    return f"{ratio:,.{digit_count}f}x"
