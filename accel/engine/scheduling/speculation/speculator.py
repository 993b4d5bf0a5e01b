"""Decides how many tokens to draft, from how often guesses are right and what a row costs."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence

from accel.engine.scheduling.request import Request
from accel.engine.scheduling.scheduler import Work
from accel.engine.scheduling.speculation.drafter import Drafter
from accel.engine.step import ChunkResult, Sampled

#: A prior counts as this many guesses.
_PRIOR_GUESSES = 3.0
#: What is left of the evidence after each step, so that a change of pace shows within a line.
_GUESS_MEMORY, _STEP_MEMORY = 0.97, 0.98
#: What one more row adds to a step, as a share of the part that does not depend on rows.
_USUAL_ROW_COST, _LEAST_ROW_COST, _MOST_ROW_COST = 0.1, 0.01, 1.0
#: The usual cost weighs as much as steps whose squared differences in rows add up to this.
_USUAL_COST_WEIGHT = 15.0
#: A step this many times slower than expected was held up by something else.
_OUTLIER = 2.0
#: Longer drafts have to promise this much more speed, since the estimates are rough.
_MARGIN = 1.02


class _Acceptance:
    """One request's guesses, and how many of each kind were right."""

    def __init__(self, priors: Sequence[float]) -> None:
        self._priors = priors
        self._right, self._tried = [0.0] * len(priors), [0.0] * len(priors)
        self._steps_unfaded = 0
        self.kinds: Sequence[int] = ()
        self.guesses: Sequence[int] = ()

    def learn(self, tokens: Sequence[Sampled]) -> None:
        self._steps_unfaded += 1
        if not self.guesses:
            return
        for kind, guess, sampled in zip(self.kinds, self.guesses, tokens, strict=False):
            self._fade()
            self._tried[kind] += 1
            if guess != sampled.token_id:
                break
            self._right[kind] += 1
        self.guesses = ()

    def chances(self) -> list[float]:
        """For each guess on offer, that it and all before it are right."""
        self._fade()
        each = (
            (self._right[kind] + _PRIOR_GUESSES * self._priors[kind])
            / (self._tried[kind] + _PRIOR_GUESSES)
            for kind in self.kinds
        )
        return list(itertools.accumulate(each, operator.mul))

    def _fade(self) -> None:
        if self._steps_unfaded:
            left, self._steps_unfaded = _GUESS_MEMORY**self._steps_unfaded, 0
            self._right = [count * left for count in self._right]
            self._tried = [count * left for count in self._tried]


class StepCost:
    """A line through the recent decode steps: seconds by rows."""

    def __init__(self) -> None:
        self._weight = self._rows = self._seconds = self._squares = self._products = 0.0
        #: Of a step with no rows, and what each adds as a share of that.
        self.fixed_seconds, self.row_cost = 0.0, _USUAL_ROW_COST

    def observe(self, rows: int, seconds: float) -> None:
        if self.fixed_seconds:
            seconds = min(seconds, _OUTLIER * self.fixed_seconds * (1 + self.row_cost * rows))
        self._weight = self._weight * _STEP_MEMORY + 1
        extra_rows = rows - self._rows
        self._rows += extra_rows / self._weight
        self._seconds += (seconds - self._seconds) / self._weight
        self._squares = self._squares * _STEP_MEMORY + extra_rows * (rows - self._rows)
        self._products = self._products * _STEP_MEMORY + extra_rows * (seconds - self._seconds)

        usual = self._seconds * _USUAL_ROW_COST / (1 + _USUAL_ROW_COST * self._rows)
        slope = (self._products + _USUAL_COST_WEIGHT * usual) / (self._squares + _USUAL_COST_WEIGHT)
        fixed = self._seconds - slope * self._rows
        cost = slope / fixed if fixed > 0 else _MOST_ROW_COST
        self.row_cost = min(max(cost, _LEAST_ROW_COST), _MOST_ROW_COST)
        self.fixed_seconds = self._seconds / (1 + self.row_cost * self._rows)


def draft_lengths(
    chances: Mapping[Request, Sequence[float]], row_cost: float, pass_cost: float
) -> dict[Request, int]:
    """Those that give the most tokens a second. Costs are shares of a step's fixed part."""
    lengths = dict.fromkeys(chances, 0)
    tokens, cost = float(len(chances)), 1 + row_cost * len(chances)
    growing = [request for request, own in chances.items() if own]
    for depth in itertools.count():
        # A row pays if it gives more tokens for its time than the step does as a whole.
        least = _MARGIN * row_cost * tokens / cost
        growing = [r for r in growing if depth < len(chances[r]) and chances[r][depth] > least]
        gain = sum(chances[request][depth] for request in growing)
        price = pass_cost + row_cost * len(growing)
        if gain <= _MARGIN * price * tokens / cost:
            break
        tokens, cost = tokens + gain, cost + price
        lengths.update(dict.fromkeys(growing, depth + 1))
    return lengths


class Speculator:
    """Sets the drafts of each request after each of its steps: `most` tokens, or fewer, or none."""

    def __init__(self, drafter: Drafter, most: int) -> None:
        self.drafter, self._most = drafter, most
        self.cost = StepCost()
        self._requests: dict[Request, _Acceptance] = {}

    def after_step(
        self,
        step: Sequence[Work[Request]],
        results: Sequence[ChunkResult],
        seconds: float,
        rows: int,
    ) -> None:
        """The next step has `rows` for drafts. Longer ones would be made for nothing."""
        drafter, requests = self.drafter, self._requests
        for request in [each for each in requests if each.finish_reason]:
            del requests[request]
            drafter.forget(request)

        chances: dict[Request, Sequence[float]] = {}
        sampled = computed = 0
        longest = min(self._most, rows)
        for work, result in zip(step, results, strict=True):
            request = work.sequence
            sampled += work.samples
            computed += work.stop - work.start
            if request.finish_reason or not request.generates:
                continue
            if (own := requests.get(request)) is None:
                own = requests[request] = _Acceptance(drafter.priors)
            drafter.observe(work, result)
            if result.tokens:
                own.learn(result.tokens)
                room = request.horizon - len(request.token_ids)
                own.kinds = drafter.offer(request, longest if room > longest else max(0, room))
                chances[request] = own.chances() if own.kinds else ()
        if sampled and sampled == computed:
            self.cost.observe(sampled, seconds)
        if not any(chances.values()):
            return

        fixed = self.cost.fixed_seconds
        pass_cost = drafter.pass_seconds / fixed if fixed else 0.0
        lengths = draft_lengths(chances, self.cost.row_cost, pass_cost)
        for request, guesses in drafter.propose(lengths).items():
            requests[request].guesses = guesses
            request.drafts = list(guesses[: lengths[request]])

    def reset(self) -> None:
        self._requests = {}
        self.drafter.reset()
