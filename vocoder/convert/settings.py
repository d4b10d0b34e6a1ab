"""What tensors cannot tell, by the names that the original projects use."""

import contextlib
import dataclasses
import difflib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from vocoder.convert.tensors import OtherDesign
from vocoder.errors import InputError, require, warn
from vocoder.model import Recipe, limits
from vocoder.model.recipes import find_recipe

_FLAGS = {"sample_rate": "--sample-rate HZ", "max_dilation": "--max-dilation N", "embed_tanh": "--[no-]embed-tanh"}
_ALIASES = {"sampling_rate": "sample_rate", "fs": "sample_rate", "use_embed_tanh": "embed_tanh"}


def plain(values: Mapping[Any, Any]) -> dict[str, Any]:
    """One level of names, whichever section of a configuration each is in."""
    flat: dict[Any, Any] = {}
    for section in ("data_config", "wavenet_config", "upsample_params", "upsample_activation_params"):
        if isinstance(members := flat.get(section, values.get(section)), dict):
            flat |= members
    return {_ALIASES.get(name, name): value for name, value in {**flat, **values}.items() if isinstance(name, str)}


class Settings:
    """The caller's options, then what the checkpoint says of itself, then each configuration in turn.

    A value of None counts as absent, and a setting that is absent and has no default is asked for.
    """

    def __init__(
        self,
        options: Mapping[str, Any],
        own: Mapping[Any, Any] | None = None,
        configs: Sequence[Mapping[Any, Any]] = (),
        config_name: str = "",
    ) -> None:
        self.configured = any(configs)
        self._options = {name: value for name, value in plain(options).items() if value is not None}
        self._sources = [self._options, plain(own or {}), *map(plain, configs)]
        self._config_name = config_name
        self._asked: set[str] = set()
        self._disagreements: list[str] = []
        self._missing: dict[str, str] = {}  # how to give each
        self._gathering = False

    def __contains__(self, name: str) -> bool:
        self._asked.add(name)
        return any(source.get(name) is not None for source in self._sources)

    def declared(self, name: str) -> bool:
        """Whether it is mentioned at all, even as None."""
        return any(name in source for source in self._sources)

    def integer(
        self, name: str, low: int, high: int, default: int | None = None, *, allowed: str = "", stand_in: int = 1
    ) -> int:
        value = self._value(name, default, allowed or f"{low} to {high}", max(stand_in, low))
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        limits.check_integer(name, value, low, high)
        return int(value)

    def number(self, name: str, default: float | None = None, low: float = -1e9, high: float = 1e9) -> float:
        limits.check_number(name, value := self._value(name, default, "a number", 0.5), low, high)
        return float(value)

    def flag(self, name: str, default: bool | None = None) -> bool:
        limits.check_choice(name, value := self._value(name, default, "true or false", False), (False, True))
        return bool(value)

    def text(self, name: str, default: str | None = None, choices: tuple[str, ...] = (), *, allowed: str = "") -> str:
        value = self._value(name, default, allowed or " or ".join(filter(None, choices)), next(iter(choices), ""))
        require(isinstance(value, str), f"{name} must be text, not {value!r:.40}")
        if choices:
            limits.check_choice(name, value, choices)
        return str(value)

    def sample_rate(self) -> int:
        return self.integer("sample_rate", 1, limits.MAX_SAMPLE_RATE, allowed="such as 22050", stand_in=22_050)

    @contextlib.contextmanager
    def gathering(self) -> Iterator[None]:
        """In the block a missing setting gets a stand-in, so that all of them can be asked for at its end."""
        self._gathering = True
        try:
            yield
        except InputError as error:
            if isinstance(error, OtherDesign) or not self._missing:  # any other may be a stand-in's doing
                raise
        finally:
            self._gathering = False
        if self._missing:
            raise self._request()

    def demand(self, name: str, how: str) -> InputError:
        """The error for something missing that has no stand-in."""
        self._missing[name] = how
        return self._request()

    def warn(self, message: str) -> None:
        """Unless it may be about a stand-in."""
        if not self._missing:
            warn(message)

    def compare(self, **found: int) -> None:
        """Sizes come from the tensors. Settings that disagree may be another model's, which `finish` warns of."""
        for name, size in found.items():
            if (stated := self._value(name, size, "", size)) != size:
                self._disagreements.append(f"{name} is {size}, not {stated!r:.20}")

    def named_recipe(self, **fields: Any) -> Recipe | None:
        """For a model that was trained on another project's mels."""
        if "recipe" not in self:
            return None
        return dataclasses.replace(find_recipe(self.text("recipe")), **fields)

    def finish(self) -> None:
        for name in self._options.keys() - self._asked:
            if not isinstance(self._options[name], dict):
                likely = difflib.get_close_matches(name, self._asked, 1)
                hint = f"did you mean {likely[0]}?" if likely else "leave it out"
                raise InputError(f"{name} has no bearing on this checkpoint; {hint}")
        if wrong := "; ".join(self._disagreements):
            warn(f"the tensors overrule the settings ({wrong}); check that those are this checkpoint's")

    def _value(self, name: str, default: Any, allowed: str, stand_in: Any) -> Any:
        if name in self:
            value = next(source[name] for source in self._sources if source.get(name) is not None)
            value = value.item() if isinstance(value, np.generic | np.ndarray) and value.size == 1 else value
            printable = isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 1 << 64)
            require(printable, f"{name} must be a number or text of ordinary size, not this {type(value).__name__}")
            return value
        if default is not None:
            return default
        request = self.demand(name, f"{_FLAGS.get(name, f'--set {name}=VALUE')} ({allowed})")
        if not self._gathering:
            raise request
        return stand_in

    def _request(self) -> InputError:
        message = f"its files cannot tell {', '.join(self._missing)}; give {'; '.join(self._missing.values())}"
        if self._config_name and not self.configured:
            message += f". No {self._config_name} was found beside it; --config names one, --preset stands in for one"
        return InputError(message)


def divisors(layers: int) -> str:
    return "one of " + ", ".join(str(count) for count in range(1, layers + 1) if layers % count == 0)
