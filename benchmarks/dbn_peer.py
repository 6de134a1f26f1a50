"""A whole DBN run as a JAX user would write it, with the same algorithm as bitkiln's."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import peers

from bitkiln.training.line_search import search_line

jax.config.update("jax_enable_x64", True)
WATCHED_ROWS = 2000


def batches(stage, epoch):
    return stage.batches(epoch * stage.steps_per_epoch, (epoch + 1) * stage.steps_per_epoch)


def pretrain(stage, x, epochs):
    """One RBM in float64, with rounding. Gives its layer, and its features of `x`."""
    program, a = stage.program, peers.Arithmetic(jnp, stage.numerics, None)

    def real(codes):
        return {name: program.formats[name].decode(values) for name, values in codes.items()}

    @jax.jit
    def up(state, v):
        return a.sigmoid(v @ state["weight"] + state["hidden_bias"])

    @jax.jit
    def reconstruction_error(state, v):
        return (
            (a.sigmoid(up(state, v) @ state["weight"].T + state["visible_bias"]) - v) ** 2
        ).mean()

    state, watched = real(program.initial_state(stage.seed)), x[:: len(x) // WATCHED_ROWS]
    train = peers.jax_step(peers.rbm_step, stage.numerics)
    carry = jax.tree.map(jnp.asarray, state), jax.random.key(0)
    for epoch in range(epochs):
        k = jax.device_put(real(program.coefficients(epoch)))
        for batch in batches(stage, epoch):
            carry = train(carry, batch, {"x": x}, k)
        float(reconstruction_error(carry[0], watched))
    return (carry[0]["weight"], carry[0]["hidden_bias"]), up(carry[0], x)


def scores(upper, sums):
    for weight, bias in upper:
        sums = jax.nn.sigmoid(sums) @ weight + bias
    return sums


def loss_of(upper, sums, y):
    return -(jax.nn.log_softmax(scores(upper, sums)) * y).sum()


def dot(a, b):
    return sum(map(jnp.vdot, jax.tree.leaves(a), jax.tree.leaves(b)))


@jax.jit
def first_sums(layers, x):
    return x @ layers[0][0] + layers[0][1]


@jax.jit
def features(layers, x):
    return jax.nn.sigmoid(scores(layers[1:], first_sums(layers, x)))


@jax.jit
def moved(start, direction, step):
    return jax.tree.map(lambda a, b: a + step * b, start, direction)


@jax.jit
def probe(start, direction, y, step):
    layers, sums = moved(start, direction, step)
    return loss_of(layers[1:], sums, y)


@jax.jit
def next_direction(layers, sums, x, y, direction, previous):
    loss, (upper, delta) = jax.value_and_grad(loss_of, (0, 1))(layers[1:], sums, y)
    gradient = [(x.T @ delta, delta.sum(0, keepdims=True)), *upper]
    turn = 0
    if previous is not None:
        turn = jnp.maximum(
            dot(gradient, moved(gradient, previous, -1)) / dot(previous, previous), 0
        )
        turn = jnp.where(turn * dot(direction, gradient) < dot(gradient, gradient), turn, 0)
    direction = jax.tree.map(lambda d, g: turn * d - g, direction, gradient)
    return loss, gradient, direction, dot(direction, gradient), first_sums(direction, x)


def minimise(layers, x, y, line_searches):
    sums, direction, gradient, share = first_sums(layers, x), layers, None, 0.5
    for _ in range(line_searches):
        loss, gradient, direction, slope, drift = next_direction(
            layers, sums, x, y, direction, gradient
        )
        loss, slope = float(loss), float(slope)
        if not slope < 0 < loss:
            break
        along = partial(probe, (layers, sums), (direction, drift), y)
        step = search_line(
            lambda step, along=along: float(along(step)), loss, slope, share * loss / -slope
        )
        if not step:
            break
        layers, sums = moved((layers, sums), (direction, drift), step)
        share = step * -slope / loss
    return layers


def finetune(stage, layers, dataset, dtype):
    """Gives the last test error. Like bitkiln, it measures that after each epoch."""
    x, test = (jnp.asarray(rows.features, dtype) / 255 for rows in (dataset.train, dataset.test))
    y, settings = jax.nn.one_hot(dataset.train.targets, 10, dtype=dtype), stage.settings
    start, top = stage.program.initial_state(stage.seed), len(layers) + 1
    layers = [*layers, (start[f"weight{top}"], start[f"bias{top}"])]
    layers = jax.tree.map(lambda values: jnp.asarray(values, dtype), layers)
    labels = jax.jit(lambda layers, x: scores(layers[1:], first_sums(layers, x)).argmax(1))
    pick = jax.jit(lambda x, y, batch: (x[batch], y[batch]))
    for epoch in range(settings.epochs):
        for batch in batches(stage, epoch):
            rows, targets = pick(x, y, batch)
            frozen = layers[:-1] if epoch < settings.top_layer_epochs else []
            rows = features(frozen, rows) if frozen else rows
            layers = frozen + minimise(layers[len(frozen) :], rows, targets, settings.line_searches)
        labels(layers, x[:: len(x) // WATCHED_ROWS])
        error = np.mean(np.asarray(labels(layers, test)) != dataset.test.targets)
    return error
