"""Expressions as vector instructions: integer ones by their intervals, float ones as they stand."""

import operator
from collections.abc import Callable

from bitkiln.arithmetic import functions
from bitkiln.arithmetic.interval import Interval
from bitkiln.graph.integer import Expr, clamp
from bitkiln.native.assembly import Code, Type, Value
from bitkiln.native.memory import integer_type


class VectorMath:
    """The NumPy functions that `arithmetic.functions` uses, on generated values."""

    @staticmethod
    def minimum(x: Value, limit: float) -> Value:
        return x.min(limit)

    @staticmethod
    def maximum(x: Value, limit: float) -> Value:
        return x.max(limit)

    @staticmethod
    def clip(x: Value, low: float, high: float) -> Value:
        return x.max(low).min(high)

    @staticmethod
    def where(condition: Value, then: Value, otherwise: Value | float) -> Value:
        return condition.choose(then, otherwise)

    @staticmethod
    def abs(x: Value) -> Value:
        return x.intrinsic("fabs")

    @staticmethod
    def floor(x: Value) -> Value:
        return x.intrinsic("floor")

    @staticmethod
    def rint(x: Value) -> Value:
        return x.intrinsic("rint")

    @staticmethod
    def int32(x: Value) -> Value:
        return x

    @staticmethod
    def ldexp(x: Value, power: Value) -> Value:
        mantissa, bias = (23, 127) if x.type.bits == 32 else (52, 1023)
        # Adding 2**mantissa leaves the biased exponent in the low bits.
        exponent = (power + (2.0**mantissa + bias)).cast("bitcast", Type(x.type.bits, x.type.lanes))
        return x * (exponent << mantissa).cast("bitcast", x.type)


def lane_bits(*exprs: Expr) -> int:
    return max(integer_type(expr.interval).bits for expr in exprs)


def _is_rounding_offset(expr: Expr, bits: int) -> bool:
    """Whether it comes from one value of `bits` bits, by shifts, masks and constants alone."""
    varying = [arg for arg in expr.args if arg.constant is None]
    if expr.op not in ("shr", "and", "add", "sub") or len(varying) != 1:
        return False
    return lane_bits(*varying) >= bits or _is_rounding_offset(varying[0], bits)


class IntegerVectors:
    """Computes each expression once, in the narrowest lanes that hold it."""

    def __init__(self, code: Code, lanes: int, source: Callable[[Expr], Value]) -> None:
        """`source` gives a leaf's value, or the address of a lookup's table."""
        self._code, self._lanes, self._source = code, lanes, source
        self._values: dict[tuple[Expr, int], Value] = {}
        self._saturated: dict[tuple[Expr, int], Value] = {}

    def __call__(self, expr: Expr, bits: int | None = None) -> Value:
        bits = bits or lane_bits(expr)
        if expr.constant is not None:
            return self._code.constant(Type(bits, self._lanes), expr.constant)
        own = lane_bits(expr)
        if bits > own and _is_rounding_offset(expr, bits):
            own = bits  # narrowing it only to widen it again would take eight shuffles
        if (expr, own) not in self._values:
            self._values[expr, own] = self._compute(expr, own)
        return self._values[expr, own].resized(bits)

    def saturated(self, expr: Expr, bits: int) -> Value:
        """The nearest value that `bits` bits hold."""
        if lane_bits(expr) <= bits:
            return self(expr, bits)
        if (expr, bits) not in self._saturated:
            if expr.op in ("add", "sub") and lane_bits(*expr.args) <= bits:
                a, b = (self(arg, bits) for arg in expr.args)
                value = a.intrinsic(f"s{expr.op}.sat", b)
            else:
                value = self(clamp(expr, Interval.of_bits(bits, signed=True)), bits)
            self._saturated[expr, bits] = value
        return self._saturated[expr, bits]

    def _compute(self, expr: Expr, own: int) -> Value:
        args = expr.args
        match expr.op:
            case "leaf":
                return self._source(expr)
            case "narrow":
                value = self._saturated.get((args[0], own)) or self(args[0], own)
                # For AVX2, LLVM 22 miscompiles a product of cut values that it finds to be zero.
                cut = lane_bits(args[0]) > max(own, 32)
                return self._code.emit(value.type, f"freeze {value}") if cut else value
            case "add" | "sub" | "mul":
                result: Value = getattr(operator, expr.op)(*(self(arg, own) for arg in args))
                return result
            case "shl":
                return self(args[0], own) << int(expr.data)
            case "shr":
                return (self(args[0]) >> int(expr.data)).resized(own)
            case "and":
                return self(args[0], own) & int(expr.data)
            case "min" | "max":
                a, b = (self(arg, lane_bits(*args)) for arg in args)
                return (a.min(b) if expr.op == "min" else a.max(b)).resized(own)
            case "select":
                a, b = (self(arg, lane_bits(*args[:2])) for arg in args[:2])
                return (a < b).choose(self(args[2], own), self(args[3], own))
            case "wrap":
                value, spare = self(args[0], own), own - expr.interval.bits
                return (
                    value << spare >> spare if expr.interval.signed else value & expr.interval.high
                )
            case "lookup":
                return self._lookup(expr)
            case "sigmoid":
                return self._sigmoid(expr)
        raise NotImplementedError(expr.op)

    def _lookup(self, expr: Expr) -> Value:
        code, entry = self._code, integer_type(expr.interval)
        # The index is proved in range only while the guards hold, and they are read later.
        index = self(expr.args[0], 32).intrinsic("umin", len(expr.data) - 1)
        table = self._source(expr).pointer()
        places = code.emit(entry, f"getelementptr {entry}, ptr {table}, {index}").name
        fetched = Type(max(entry.bits, 32), self._lanes)  # there is no gather of 16-bit values
        values = code.call(
            fetched,
            f"llvm.masked.gather.{fetched.suffix}.v{self._lanes}p0",
            f"<{self._lanes} x ptr> {places}",
            "i32 1",
            code.constant(Type(1, self._lanes), 1),
            code.constant(fetched, 0),
        )
        return values.resized(entry.bits)

    def _sigmoid(self, expr: Expr) -> Value:
        function, (argument,) = expr.data, expr.args
        x = self(argument).cast("sitofp", Type(64, self._lanes, is_float=True))
        y = functions.sigmoid(x * 2.0**-function.input_frac_bits, VectorMath)
        return (y * 2.0**function.frac_bits).cast("fptosi", Type(64, self._lanes))  # type: ignore[no-any-return]
