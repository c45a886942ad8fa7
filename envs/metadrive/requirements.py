"""Says what to install when MetaDrive cannot run."""

import importlib
import importlib.util
import sys

from framework.core.console import warn
from framework.core.errors import UserError


def check_requirements() -> None:
    if importlib.util.find_spec("metadrive") is None:
        raise UserError(
            "MetaDrive is not installed. It needs Python 3.11, and this is "
            f"{sys.version_info.major}.{sys.version_info.minor}: install phasedrive under 3.11."
        )
    try:
        importlib.import_module("cv2")
    except ImportError as error:
        raise UserError(
            f"MetaDrive's OpenCV cannot load ({error}). Install its system libraries: "
            "'apt install libgl1 libglib2.0-0' on Debian or Ubuntu, 'dnf install mesa-libGL glib2' on Fedora."
        ) from None


def warn_if_unmet() -> None:
    """Warn if MetaDrive cannot run. `make install` still succeeds, as the other suites do not need it."""
    try:
        check_requirements()
    except UserError as error:
        warn(error.message)
