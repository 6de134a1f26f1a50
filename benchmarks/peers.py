"""The same training steps as users would write them without bitkiln.

Each is float64 with "scale, round and clip" at the rounding points that bitkiln's rule has, which
is exact while sums fit 53 bits. `xp` is `numpy` or `jax.numpy`.
"""

import itertools
import time

import numpy as np

from bitkiln.arithmetic.formats import Fixed
from bitkiln.arithmetic.functions import PLA1, PLA2


class Arithmetic:
    """Rounding and the sigmoid for one experiment. `draw(shape)` gives uniforms in [0, 1)."""

    def __init__(self, xp, numerics, draw):
        self.xp, self.draw = xp, draw
        self.unit = numerics.default_format
        self.weight = numerics.parse(numerics.formats.get("weight", numerics.default))
        self._sigmoid = {"pla1": PLA1, "pla2": PLA2}.get(numerics.sigmoid)

    def round(self, x, chosen=None):
        xp, chosen = self.xp, chosen or self.unit
        if not isinstance(chosen, Fixed):
            return x
        x = x * (1 / chosen.step)
        match chosen.rounding:
            case "half_even":
                x = xp.rint(x)
            case "toward_zero":
                x = xp.trunc(x)
            case "floor":
                x = xp.floor(x)
            case "stochastic":
                x = xp.floor(x + self.draw(x.shape))
            case _:  # the other modes differ only on ties, and cost a peer no less
                x = xp.floor(x + 0.5)
        low, high = chosen.codes.low, chosen.codes.high
        if chosen.overflow == "wrap":
            x = x - xp.floor((x - low) * 0.5**chosen.bits) * 2.0**chosen.bits
        elif chosen.overflow == "zero":
            x = xp.where((x < low) | (x > high), 0, x)
        else:
            x = xp.clip(x, low, high)
        return x * chosen.step

    def sigmoid(self, total):
        z = self.round(total)
        return self.round(self._sigmoid(z, self.xp) if self._sigmoid else 1 / (1 + self.xp.exp(-z)))


def rbm_step(a, state, k, x, _labels, zeroing=0.0):
    xp, w, new = a.xp, state["weight"], {}
    v0 = xp.where(a.draw(x.shape) < zeroing, 0, x) if zeroing else x
    h0 = a.sigmoid(v0 @ w + state["hidden_bias"])
    v1 = a.sigmoid((a.draw(h0.shape) < h0).astype(x.dtype) @ w.T + state["visible_bias"])
    h1 = a.sigmoid(v1 @ w + state["hidden_bias"])
    # One product over both phases is quicker than two.
    statistics = xp.concatenate([v0, v1]).T @ xp.concatenate([h0, -h1])
    changes = {
        "weight": k["rate"] * statistics - k["decay"] * w,
        "visible_bias": k["rate"] * (v0 - v1).sum(0, keepdims=True),
        "hidden_bias": k["rate"] * (h0 - h1).sum(0, keepdims=True),
    }
    for name, change in changes.items():
        velocity = a.round(change + k["momentum"] * state[f"{name}_velocity"], a.weight)
        new |= {f"{name}_velocity": velocity, name: a.round(state[name] + velocity, a.weight)}
    return new


def mlp_forward(a, state, x):
    """Each layer's input, and the softmax's exponentials and their sum."""
    depth, hs = next(n for n in itertools.count(1) if f"weight{n + 1}" not in state), [x]
    for n in range(1, depth):
        hs.append(a.sigmoid(hs[-1] @ state[f"weight{n}"] + state[f"bias{n}"]))
    z = a.round(hs[-1] @ state[f"weight{depth}"] + state[f"bias{depth}"])
    powers = a.round(a.xp.exp(z - z.max(1, keepdims=True)))
    return hs, powers, powers.sum(1, keepdims=True)


def mlp_step(a, state, k, x, y):
    """V2 if the state has predictors, else V0."""
    new, shift = {}, 0.5 ** (len(x).bit_length() - 1)

    def descend(rate, delta, inputs, bias):
        scaled = a.round(rate * delta)
        changes = {name: h.T @ scaled for name, h in inputs.items()}
        for name, change in (changes | {bias: scaled.sum(0, keepdims=True)}).items():
            new[name] = a.round(state[name] - a.round(change * shift, a.weight), a.weight)

    hs, powers, total = mlp_forward(a, state, x)
    depth = len(hs)
    used = delta = a.round((powers - y * total) * a.round(1 / total))
    for n in range(depth, 0, -1):
        if n < depth:
            h, true = hs[n], a.round(delta @ state[f"weight{n + 1}"].T)
            used = delta = a.round(true * h * (1 - h))
            if (m := f"predictor{n}") in state:
                label, bias = f"predictor_label{n}", f"predictor_bias{n}"
                guess = a.round(h @ state[m] + y @ state[label] + state[bias])
                descend(k[f"predictor_rate{n}"], guess - true, {m: h, label: y}, bias)
                used = a.round((true + guess) * 0.5 * h * (1 - h))
        descend(k["rate"], used, {f"weight{n}": hs[n - 1]}, f"bias{n}")
    return new


def numpy_runner(step, numerics, state, k, data):
    a = Arithmetic(np, numerics, np.random.default_rng(0).random)

    def run(rows):
        now = state
        for batch in rows:
            now = step(a, now, k, data["x"][batch], data["y"][batch] if "y" in data else None)
        return now

    return run


def jax_step(step, numerics, *, scan=False):
    """`run((state, key), batch, data, k)`, jitted. With `scan`, it takes many batches."""
    jax, jnp = _jax()

    def one(carry, batch, data, k):
        now, key = carry
        key, own = jax.random.split(key)
        count = itertools.count()

        def draw(shape):
            return jax.random.uniform(jax.random.fold_in(own, next(count)), shape, jnp.float32)

        y = data["y"][batch] if "y" in data else None
        return step(Arithmetic(jnp, numerics, draw), now, k, data["x"][batch], y), key

    def many(carry, rows, data, k):
        return jax.lax.scan(lambda now, batch: (one(now, batch, data, k), None), carry, rows)[0]

    return jax.jit(many if scan else one, donate_argnums=0)


def jax_runners(step, numerics, state, k, data):
    """Both under `scan` and a step at a time; the quicker one counts."""
    jax, jnp = _jax()
    data = {name: jnp.asarray(values) for name, values in data.items()}
    constants = {name: data["x"].dtype.type(value) for name, value in k.items()}

    def folded(a, now, _, x, y):
        return step(a, now, constants, x, y)

    single, scanned = (jax_step(folded, numerics, scan=scan) for scan in (False, True))

    def start():
        return {name: jnp.array(values) for name, values in state.items()}, jax.random.key(0)

    def run_scan(rows):
        return jax.block_until_ready(scanned(start(), rows, data, None))[0]

    def run_steps(rows):
        carry = start()
        for batch in rows:
            carry = single(carry, batch, data, None)
        return jax.block_until_ready(carry)[0]

    return run_scan, run_steps


def jax_predictor(numerics, weights, scaling):
    """A classifier's probabilities for raw rows, a thousand at a time to stay in the cache."""
    jax, jnp = _jax()
    a, weights = Arithmetic(jnp, numerics, None), jax.device_put(weights)
    offset, divisor = np.array(scaling.offset), np.array(scaling.divisor)

    @jax.jit
    def forward(weights, rows):
        *_, powers, total = mlp_forward(a, weights, a.round((rows - offset) / divisor))
        return a.round(powers * a.round(1 / total))

    return lambda rows: np.vstack(
        [forward(weights, part) for part in np.split(rows, len(rows) // 1000)]
    )


def _jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax, jax.numpy


def timed(job, *arguments, **options):
    """The job's result, and its processor seconds."""
    started = time.process_time()
    return job(*arguments, **options), time.process_time() - started


def apytypes_rbm_runner(chosen, state, k, data):
    """Exact at any width. APyTypes has no sigmoid or comparison sampling, so NumPy does those."""
    from apytypes import APyFixedArray, OverflowMode, QuantizationMode

    bits = {"int_bits": chosen.int_bits, "frac_bits": chosen.frac_bits}
    modes = {"quantization": QuantizationMode.TIES_EVEN, "overflow": OverflowMode.SAT}
    rng = np.random.default_rng(0)
    k = {n: APyFixedArray.from_float([[v]], int_bits=2, frac_bits=29) for n, v in k.items()}

    def fixed(values):
        return APyFixedArray.from_float(np.ascontiguousarray(values), **bits)

    def sigmoid(total):
        return PLA1(total.cast(**bits, **modes).to_numpy())

    def run(rows):
        s = {name: fixed(values) for name, values in state.items()}
        for batch in rows:
            v0, w = fixed(data["x"][batch]), s["weight"]
            p0 = sigmoid(v0 @ w + s["hidden_bias"])
            h0, sample = fixed(p0), fixed((rng.random(p0.shape) < p0) * 1.0)
            v1 = fixed(sigmoid(sample @ w.T + s["visible_bias"]))
            h1 = fixed(sigmoid(v1 @ w + s["hidden_bias"]))
            changes = {
                "weight": k["rate"] * (v0.T @ h0 - v1.T @ h1) - k["decay"] * w,
                "visible_bias": k["rate"] * (v0 - v1).sum(0).reshape((1, -1)),
                "hidden_bias": k["rate"] * (h0 - h1).sum(0).reshape((1, -1)),
            }
            for name, change in changes.items():
                velocity = change + k["momentum"] * s[f"{name}_velocity"]
                s[f"{name}_velocity"] = velocity.cast(**bits, **modes)
                s[name] = (s[name] + s[f"{name}_velocity"]).cast(**bits, **modes)

    return run


def scikit_learn_rbm_runner(hidden, data):
    """Float32, persistent CD, no momentum and no rounding: a yardstick for time only."""
    from sklearn.neural_network import BernoulliRBM

    def run(rows):
        x = data["x"][rows.ravel()].astype(np.float32)
        BernoulliRBM(hidden, batch_size=rows.shape[1], n_iter=1, random_state=0).fit(x)

    return run


def scikit_learn_mlp_runner(hidden, data):
    """Float32 backpropagation with no predictors and no rounding: a yardstick for time only."""
    from sklearn.neural_network import MLPClassifier

    def run(rows):
        x, labels = data["x"][rows.ravel()].astype(np.float32), data["y"][rows.ravel()].argmax(1)
        model = MLPClassifier(
            hidden, "logistic", solver="sgd", batch_size=rows.shape[1], momentum=0, alpha=0
        )
        model.partial_fit(x, labels, classes=np.arange(data["y"].shape[1]))

    return run
