"""From a first guess to the analysis itself: least squares for what varies smoothly, and trials for the rest."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from vocoder.finder import trials
from vocoder.finder.pair import Guess, Misfit, Pair

_EXACT = math.log(1e-4)  # a loss that only the true analysis reaches
_ROUNDING = math.log(1e-5)  # one below which losses tell nothing
_GAIN = 0.02  # the fall in loss that is worth a change
_ROUNDER = 0.15  # the rise in loss that a round number is worth


class Search:
    def __init__(self, pair: Pair, *, one_scale: bool = False) -> None:
        self._pair, self._one_scale = pair, one_scale
        self._losses: dict[Guess, float] = {}

    def loss(self, guess: Guess) -> float:
        if guess not in self._losses:
            self._losses[guess] = self._misfit(guess).loss
        return self._losses[guess]

    def roughly(self, guesses: list[Guess]) -> Guess:
        """All but the rate and the FFT, with a fine spectrum standing in for theirs."""
        fitted = (self._fit(trials.with_fine_fft(trials.at_lower_rate(guess)), free=True) for guess in guesses)
        return self.settle(min(fitted, key=self.loss), free=True)

    def exactly(self, rough: Guess) -> list[Guess]:
        """The few that fit best once they have a rate, a whole hop and an FFT, the best first."""
        timings = list(trials.timings(rough, self._pair.rate, len(self._pair.mel)))
        best = self._best_of(trials.with_ffts(timings, trials.USUAL_FFTS))
        if self.loss(best) > _EXACT:
            timings += [hamming for timing in timings for hamming in trials.hammings(timing)]
            timings.sort(key=lambda guess: self.loss(trials.with_fine_fft(guess)))
            best = self._best_of(trials.with_ffts(timings[:6], trials.USUAL_FFTS), best)
        if self.loss(best) > _EXACT:
            best = self._best_of(trials.with_ffts([best, *timings[:3]], trials.OTHER_FFTS), best)
        if self.loss(best) > _EXACT:  # the FFT's duration may be right, but at the wrong rate
            timings = list(trials.timings(best, self._pair.rate, len(self._pair.mel)))
            best = self._best_of(trials.with_like_fft(timings, best), best)
        others = (
            self._better(guess, trials.neighbours(guess)) for guess in trials.at_other_rates(best, self._pair.rate)
        )
        return self.nearly_best([best, *map(self._fit, others)], 0.3)

    def nearly_best(self, guesses: Iterable[Guess], margin: float) -> list[Guess]:
        ranked = sorted(guesses, key=self.loss)
        return [guess for guess in ranked if self.loss(guess) <= max(self.loss(ranked[0]) + margin, _ROUNDING)]

    def settle(self, guess: Guess, *, free: bool = False) -> Guess:
        """Tries every other choice in turn, until none helps."""
        for _ in range(4):
            before = self.loss(guess)
            bent = (min(trials.bends(other), key=self.loss) for other in trials.tilts(guess))
            guess = self._better(guess, (self._fit(other, free=free, rounds=2) for other in bent if other != guess))
            guess = self._better(guess, (self._fit(other, free=free, rounds=2) for other in trials.spectra(guess)))
            for choices in (trials.details, trials.neighbours):
                guess = self._better(guess, choices(guess))
            guess = self._fit(guess, free=free)
            if self.loss(guess) > before - 2 * _GAIN:
                break
        return guess

    def rounded(self, guess: Guess) -> Guess:
        """With the roundest numbers that fit as well."""
        for _ in range(2):
            for name, values in trials.round_values(guess).items():
                allowed = self.loss(guess) + _ROUNDER
                others = (guess._replace(**{name: value}) for value in values)
                guess = next((other for other in others if self.loss(other) < allowed), guess)
        return guess

    def _misfit(self, guess: Guess) -> Misfit:
        return self._pair.misfit(guess, one_scale=self._one_scale)

    def _better(self, guess: Guess, others: Iterable[Guess]) -> Guess:
        best = min(others, key=self.loss, default=guess)
        return best if self.loss(best) < self.loss(guess) - _GAIN else guess

    def _best_of(self, guesses: Iterator[Guess], *rivals: Guess) -> Guess:
        fitted = (self._fit(guess, rounds=3) for guess in sorted(guesses, key=self.loss)[:8])
        finalists = self.nearly_best([*rivals, *fitted], 0.3)[:2]
        return min((guess if guess in rivals else self.settle(guess) for guess in finalists), key=self.loss)

    def _fit(self, guess: Guess, *, free: bool = False, rounds: int = 6) -> Guess:
        """Gauss-Newton. With `free`, the hop and the stretch vary too."""
        misfit = self._misfit(guess)
        for _ in range(rounds):
            moves = self._moves(guess, misfit, self._steps(guess, free))
            shorter = (guess.moved({name: share * move for name, move in moves.items()}) for share in (1, 0.4, 0.1))
            moved = next((other for other in shorter if self.loss(other) < misfit.loss), guess)
            if self.loss(moved) > misfit.loss - _GAIN / 4:
                return moved
            guess, misfit = moved, self._misfit(moved)
        return guess

    def _moves(self, guess: Guess, misfit: Misfit, steps: dict[str, float]) -> dict[str, float]:
        roots = np.sqrt(misfit.weights)
        nudged = (self._misfit(guess.moved({name: step})) for name, step in steps.items())
        slopes = np.array([((other.errors - misfit.errors) * roots).ravel() for other in nudged])
        normal = slopes @ slopes.T
        normal += np.diag(1e-6 * normal.diagonal() + 1e-9)
        counts = np.linalg.solve(normal, -slopes @ (misfit.errors * roots).ravel())
        return {name: count * step for (name, step), count in zip(steps.items(), counts, strict=True)}

    def _steps(self, guess: Guess, free: bool) -> dict[str, float]:
        """What varies, and by how much to find its slope. Each step leads away from the bound that is often met."""
        samples = max(round(guess.window_length / 300), 1)
        steps = {"fmin": 0.2, "fmax": -1e-4 * guess.fmax}
        if guess.window != "hamming":  # whose abrupt ends make each sample count, so that there is no slope to follow
            steps |= {"first": samples, "window_length": -4 * samples}
        if free:
            steps |= {"hop": 2 * samples / len(self._pair.mel), "stretch": 1e-3}
        if guess.emphasis:
            steps["emphasis"] = -1e-3
        return steps if guess.bend is None else steps | {"bend": 0.01}
