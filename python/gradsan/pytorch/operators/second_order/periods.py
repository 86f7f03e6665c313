"""When a pass that comes only now and then will come again."""

from typing import NamedTuple

_MOST_TIMES = 6  # that it is waited for
# If it has no period, twice its last gap is listened to after each of those times, within these.
_LEAST_AFTER, _MOST_AFTER = 16, 64


class Time(NamedTuple):
    """A job may have no optimizer, and one step of LBFGS has many passes."""

    step: int
    passes: int  # that have come before


class _Clock:
    def __init__(self) -> None:
        self.left = _MOST_TIMES
        self._expected: list[int] = []
        self._until = 0

    def note(self, now: int, last: int, *, is_urgent: bool) -> None:
        if self.left:
            self.left -= 1
            self._expected.append(2 * now - last)
            if len(self._expected) > 2 and is_urgent:
                self._until = now + min(max(2 * (now - last), _LEAST_AFTER), _MOST_AFTER)

    def expects(self, now: int, lead: int) -> bool:
        return now < self._until or True in [0 <= one - now <= lead for one in self._expected]


class Period:
    def __init__(self) -> None:
        self._lead = 0  # how much sooner its forward pass may begin
        self._steps, self._passes = _Clock(), _Clock()
        self._last: Time | None = None
        self._is_urgent = False

    def note(self, now: Time, *, is_partial: bool) -> None:
        """It has come, and perhaps listening began too late for it."""
        self._lead += is_partial
        last, self._last = self._last or Time(now.step - 1, now.passes - 1), now
        if last.step != now.step:
            self._steps.note(now.step, last.step, is_urgent=self._is_urgent)
        if now.step in (0, last.step):
            self._passes.note(now.passes, last.passes, is_urgent=self._is_urgent)

    def urge(self) -> None:
        """It has trained the weights, perhaps after a long time with a factor of 0."""
        if not self._is_urgent:
            self._is_urgent, self._steps.left, self._passes.left = True, _MOST_TIMES, _MOST_TIMES

    def expects(self, now: Time) -> bool:
        by_steps = now.step > 0 and self._steps.expects(now.step, self._lead)
        return by_steps or self._passes.expects(now.passes, self._lead)
