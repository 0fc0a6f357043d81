"""`netrecover examples`."""

from pathlib import Path

import netrecover as nr


def examples(folder: Path, /) -> None:
    """Copy the example data and the tutorials into a folder.

    Parameters
    ----------
    folder
        It is made if need be. No file is overwritten.
    """
    print(
        f"The example data and tutorials are in {nr.copy_examples(folder)}. In that folder, try:\n"
        "  netrecover od data/town/links.csv data/town/counts.csv --prior data/town/prior.csv "
        "--report report.html"
    )
