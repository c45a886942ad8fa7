"""From a folder of runs to report.html and report.csv."""

from pathlib import Path

from framework.core.console import progress_bar, warn
from framework.core.errors import RunError, UserError
from framework.core.files import output_file
from framework.reports.comparison import compare
from framework.reports.page import format_page
from framework.reports.runs import find_runs, read_run
from framework.reports.spreadsheet import format_csv

PAGE_FILE, CSV_FILE = "report.html", "report.csv"


def write_report(root_dir: Path) -> Path:
    """Write report.html and report.csv into `root_dir`, and return the page's path."""
    folders = find_runs(root_dir)
    runs, damaged = [], {}
    with progress_bar("Reading runs", len(folders)) as advance:
        for name, folder in folders.items():
            try:
                runs.append(read_run(name, folder))
            except UserError as error:
                damaged[name] = error.message
            advance()
    for name, reason in damaged.items():
        warn(f"the report leaves out {name}: {reason}")

    comparisons = compare(runs)
    _write(root_dir / PAGE_FILE, format_page(root_dir.resolve().name, comparisons, damaged), "utf-8")
    # Without the byte order mark, Excel garbles all but ASCII.
    _write(root_dir / CSV_FILE, format_csv(comparisons, damaged), "utf-8-sig")
    return root_dir / PAGE_FILE


def _write(target: Path, text: str, encoding: str) -> None:
    if target.is_dir():
        raise UserError(f"{target} is a folder, and the report needs that name. Rename it.")
    try:
        with output_file(target, "--root_dir", target.suffix) as partial:
            partial.write_bytes(text.encode(encoding, "backslashreplace"))  # a file name need not be Unicode
    except OSError as error:
        raise RunError(f"cannot write {target}: {error.strerror}.") from None
