"""The errors and the warning whose messages are meant for the user."""


class WorkbenchError(Exception):
    """Base of every error whose message is meant for the user. `status` is that of a result that it ends."""

    status = "error"  # of a result that it ends


class InputError(WorkbenchError, ValueError):
    """A file, name or value that the user gave cannot be used. Commands exit with status 2."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows in place of a traceback, whose frames would all be ours."""
        return [f"InputError: {self}"]


class UnsupportedError(WorkbenchError):
    """The model is valid, but a node, mode or fidelity cannot be costed on this hardware."""

    status = "unsupported"


class InfeasibleError(WorkbenchError):
    """The design does not fit. `shortfall` is needed over available, so above 1."""

    status = "infeasible"

    def __init__(self, reason: str, shortfall: float = 2.0) -> None:
        super().__init__(reason)
        self.shortfall = shortfall


def does_not_fit(needed: int, what: str, holder: str, available: int, advice: str = "") -> InfeasibleError:
    """Such as "needs 512 bytes of memory for conv1; the chip has 256". Figures are exact, so they never look equal."""
    reason = f"needs {needed:,} {what}; {holder} has {available:,}"
    return InfeasibleError(f"{reason}. {advice}" if advice else reason, needed / available)


class DeadlockError(WorkbenchError):
    """A program cannot finish. The message names the waiting cores."""


class WorkbenchWarning(UserWarning):
    """A result stands, but may not mean what the user expects."""
