"""What an optimiser reports: each iteration's logs, and why it stopped."""

import enum
from collections.abc import Generator


class Stop(enum.Enum):
    """Why a fit ended. The value is a sentence for the user."""

    CONVERGED = "Converged: further steps gain nothing."
    LIMIT = "Stopped at the limit on iterations."
    CALLBACK = "Stopped by a callback."
    INTERRUPTED = "Interrupted."
    STUCK = "Stopped because every further step gave predictions that are not finite."


Logs = dict[str, float]
Iterations = Generator[Logs, None, Stop]
