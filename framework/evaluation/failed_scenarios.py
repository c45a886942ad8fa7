"""The scenarios in which a policy failed: as a scorecard lists them, and as a binding to train on them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from framework.collect.episode import Episode
from framework.collect.suite import Suite
from framework.core.errors import UserError


def failed_scenarios(episodes: Sequence[Episode], suite: Suite) -> dict[str, Any]:
    """Return the scorecard's entry, if the suite numbers its scenarios."""
    if not (tests := suite.test_scenarios):
        return {}
    numbers = [tests[each.seed % len(tests)] for each in episodes if not each.metrics.get("success")]
    return {"failed_scenarios": {"setting": suite.scenarios_setting, "numbers": numbers}}


def binding_for_failures(scorecard: Path) -> str:
    """Return the line that trains on a scorecard's failed scenarios.

    It lists their numbers, so the run does not depend on the file, and the suite refuses its test scenarios.
    """
    try:
        failed = json.loads(scorecard.read_bytes())["failed_scenarios"]
        (setting,), numbers = re.findall(r"\A[\w.]+\Z", failed["setting"]), list(map(int, failed["numbers"]))
    except OSError as error:
        raise UserError(f"cannot read {scorecard}: {error.strerror}. Give a scorecard's JSON.") from None
    except json.JSONDecodeError as error:
        raise UserError(f"{scorecard} is not JSON: {error}. Give what `evaluate --json` prints.") from None
    except (ValueError, LookupError, TypeError):
        raise UserError(
            f"{scorecard} lists no failed scenarios. Give what `evaluate --json` prints for one of "
            "MetaDrive's tasks of one car."
        ) from None
    if not numbers:
        raise UserError(f"no episode failed in {scorecard}. Score more of them, or under harder conditions.")
    return f"{setting} = {numbers}"
