"""An interpreter for pickles that can only build data.

A restricted `pickle.Unpickler` would run no code either, but it trusts lengths and memo indices, and it hashes
whatever it is given as a key, so a few bytes can exhaust its memory or its stack.
"""

import math
import pickletools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vocoder.errors import require
from vocoder.files import Allowance

MAX_OPERATIONS = 1 << 22  # a pickled module of a thousand layers has about a million

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERAL = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|STRING|UNICODE|BYTES|BYTEARRAY)\d?")
_LITERALS = {opcode.name for opcode in pickletools.opcodes if _LITERAL.fullmatch(opcode.name)}
# Parameters, and tensors of devices such as XLA, which are saved by way of the host.
_WRAPPER = re.compile(
    r"torch\._utils\._rebuild_(parameter(_with_state)?|xla_tensor|device_tensor_from_(cpu_tensor|numpy))"
)


@dataclass(eq=False, repr=False)
class Instance:
    """Stands for a class or a function that a pickle names, or for the result of calling one."""

    name: str
    args: tuple[Any, ...] = ()
    state: Any = None
    memo_keys: list[int] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<pickled {self.name:.80}>"

    @property
    def attributes(self) -> dict[Any, Any]:
        return self.state if isinstance(self.state, dict) else {}


class Reader:
    """Reads one pickle from `stream`. Containers and NumPy arrays are built, and any other object is an `Instance`."""

    def __init__(self, stream: Any, allowance: Allowance, persistent: Callable[[Any], Any] | None = None) -> None:
        self._stream, self._allowance, self._persistent = stream, allowance, persistent
        self._stack: list[Any] = []
        self._outer: list[list[Any]] = []  # the stack below each mark
        self._memo: dict[int, Any] = {}
        self._operations = 0

    def load_all(self, end: int) -> Any:
        """A list, if several pickles follow one another up to `end`."""
        values = []
        while self._stream.tell() < end:
            self._memo = {}
            values.append(self.load())
        return values[0] if len(values) == 1 else values

    def load(self) -> Any:
        for opcode, argument, _ in pickletools.genops(self._stream):
            self._operations += 1
            if self._operations > MAX_OPERATIONS:
                raise ValueError(f"it holds over {MAX_OPERATIONS:,} pickle operations")
            if opcode.name in _LITERALS:
                self._stack.append(argument)
            else:
                self._do(opcode.name, argument)
        return self._stack.pop()

    def _do(self, operation: str, argument: Any) -> None:
        match operation:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                key = len(self._memo) if argument is None else argument
                self._memo[key] = top = self._stack[-1]
                if isinstance(top, Instance):
                    top.memo_keys.append(key)
            case "MARK":
                self._outer.append(self._stack)
                self._stack = []
            case "POP" | "POP_MARK":
                self._pop(1 if operation == "POP" and self._stack else None)
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop(1 if operation == "APPEND" else None)
                if not isinstance(self._stack[-1], Instance):
                    list.extend(self._stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2 if operation == "SETITEM" else None)
                if not isinstance(self._stack[-1], Instance):
                    dict.update(self._stack[-1], _mapping(zip(items[::2], items[1::2], strict=True)))
            case "BUILD":
                self._build(self._stack.pop())
            case _:
                value = self._value(operation, argument)  # first, because it may close a mark and swap the stack
                self._stack.append(value)

    def _value(self, operation: str, argument: Any) -> Any:
        match operation:
            case "GET" | "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "DUP":
                return self._stack[-1]
            case "EMPTY_LIST" | "EMPTY_SET":  # a set is read as a list, which hashes nothing
                return []
            case "EMPTY_DICT":
                return {}
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._pop(int(operation[-1])))
            case "TUPLE":
                return tuple(self._pop())
            case "LIST" | "FROZENSET":
                return self._pop()
            case "DICT":
                items = self._pop()
                return _mapping(zip(items[::2], items[1::2], strict=True))
            case "GLOBAL" | "STACK_GLOBAL":
                name = ".".join(argument.split(" ") if argument else self._pop(2))
                self._allowance.spend(len(name))
                return Instance(name)
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                function, args = self._pop(3 if operation == "NEWOBJ_EX" else 2)[:2]
                return self._call(function.name, args)
            case "BINPERSID" if self._persistent:
                return self._persistent(self._stack.pop())
        require(operation in _CONSTANTS, f"it uses the pickle operation {operation}, which no data needs")
        return _CONSTANTS[operation]

    def _pop(self, count: int | None = None) -> list[Any]:
        """The last `count` items, or those since the last mark."""
        if count is None:
            items, self._stack = self._stack, self._outer.pop()
            return items
        return [self._stack.pop() for _ in range(count)][::-1]

    def _call(self, name: str, args: tuple[Any, ...]) -> Any:
        match name, args:
            case "collections.OrderedDict" | "collections.defaultdict", () | [Instance() | None]:
                return {}
            case "collections.OrderedDict", [list(pairs)]:  # as Python 2 wrote it
                self._allowance.spend(64 * len(pairs))
                return _mapping(pairs)
            case "copyreg._reconstructor" | "copy_reg._reconstructor", [Instance() as kind, _, values]:
                return Instance(kind.name, values if isinstance(values, tuple) else ())
            case "_codecs.encode", [str(text), _]:
                return self._bytes(text)
            case "__builtin__.bytes", ():
                return b""
            case "numpy.core.multiarray.scalar" | "numpy._core.multiarray.scalar", [dtype, data] if _dtype(dtype):
                return self._array(data, dtype, ()).item()
            case "numpy.core.numeric._frombuffer" | "numpy._core.numeric._frombuffer", [data, dtype, shape, order]:
                return self._array(data, dtype, shape, order == "F") if _dtype(dtype) else Instance(name)
            case "numpy._core.numeric._frombuffer", [data, dtype, shape, "K", axes] if _dtype(dtype):
                return self._array(data, dtype, shape).transpose(_sizes(axes))
            case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2", [np.ndarray(), _, _, _, *rest]:
                flagged = len(rest) > 2 and rest[2]  # lazily negated, so that its storage is not its values
                return Instance(name) if flagged else self._tensor(*args[:4])
            case _, [data, *_] if _WRAPPER.fullmatch(name):
                return data
            case "torch._tensor._rebuild_from_type_v2" | "torch._tensor._rebuild_from_type", [function, _, inner, _]:
                return self._call(function.name, inner)
        return Instance(name, args)

    def _build(self, state: Any) -> None:
        target = self._stack[-1]
        if not isinstance(target, Instance):
            return  # a state dict's `_metadata`
        target.state = state
        value: Any = None
        match target.name.rpartition(".")[2], state:
            case "_reconstruct", [_, shape, dtype, fortran, data] if _dtype(dtype):
                value = self._array(data, dtype, shape, fortran is True)
            case "_reconstruct", [_, shape, Instance(name="numpy.dtype", args=["O4" | "O8", *_]), _, list(objects)]:
                value = objects if shape else objects[0]  # `np.save` wraps a dict in an array of no dimensions
            case "NumpyArrayWrapper", {"shape": shape, "dtype": dtype, "order": order}:
                value = self._joblib_array(dtype, shape, order == "F", state.get("numpy_array_alignment_bytes"))
            case "Parameter" | "Variable", [np.ndarray() as data, *_]:  # before PyTorch 0.4
                value = data
        if value is not None:
            self._stack[-1] = value
            self._memo |= {key: value for key in target.memo_keys if self._memo[key] is target}
            target.memo_keys.clear()

    def _bytes(self, data: Any) -> Any:
        self._allowance.spend(len(data))
        return data.encode("latin-1") if isinstance(data, str) else data

    def _array(self, data: Any, dtype: Any, shape: Any, fortran: bool = False) -> np.ndarray:
        values = np.frombuffer(self._bytes(data), _dtype(dtype))
        return values.reshape(_sizes(shape), order="F" if fortran else "C")

    def _joblib_array(self, dtype: Any, shape: Any, fortran: bool, aligned: Any) -> Any:
        """joblib writes an array's bytes into the middle of the pickle."""
        if (known := _dtype(dtype)) is None:
            return Reader(self._stream, self._allowance).load()  # an array of objects is a pickle of its own
        if aligned:
            self._stream.read(self._stream.read(1)[0])
        return self._array(self._stream.read(math.prod(_sizes(shape)) * known.itemsize), dtype, shape, fortran)

    def _tensor(self, storage: np.ndarray, offset: Any, shape: Any, strides: Any) -> np.ndarray:
        (offset,), shape, strides = _sizes([offset]), _sizes(shape), _sizes(strides)
        self._allowance.spend(math.prod(max(size, 1) for size in shape) * storage.itemsize)
        if not all(shape):
            return np.empty(shape, storage.dtype)
        last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        require(last < storage.size, f"a tensor needs {last + 1:,} values of a storage that has {storage.size:,}")
        steps = [stride * storage.itemsize if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)]
        return np.ndarray(shape, storage.dtype, storage.data, offset * storage.itemsize, steps)


def _mapping(pairs: Iterable[Any]) -> dict[Any, Any]:
    """A key that could be costly to hash is kept behind an `Instance`, which hashes by identity."""
    return {key if _plain_key(key) else Instance("key", (key,)): value for key, value in pairs}


def _plain_key(key: Any) -> bool:
    return key is None or isinstance(key, str | bytes | Instance) or (isinstance(key, int) and abs(key) < 1 << 61)


def _sizes(values: Any) -> tuple[int, ...]:
    values = values.args[0] if isinstance(values, Instance) and values.name == "torch.Size" else values
    valid = isinstance(values, tuple | list) and len(values) <= 32
    require(valid and all(isinstance(n, int) and 0 <= n < 1 << 63 for n in values), "a tensor's size is not valid")
    return tuple(values)


def _dtype(pickled: Any) -> np.dtype | None:
    """None unless it is a plain number's."""
    match pickled:
        case Instance(name="numpy.dtype", args=[str(code), *_], state=[_, "<" | ">" | "|" | "=" as order, *_]):
            return np.dtype(order + code) if re.fullmatch(r"b1|[iu][1248]|f[248]|c8|c16", code) else None
    return None
