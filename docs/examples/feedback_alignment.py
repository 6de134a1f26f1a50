"""Direct feedback alignment (Nøkland, 2016).

Each hidden layer receives the output error through a fixed random matrix of its own, so no layer
waits for the one above, and no weight matrix is read transposed.
"""

from bitkiln import Descent, activate, dense, output_error, through


def feedback_alignment(step, hidden, activation="sigmoid", spread=0.5):
    layers, x = [], step.x
    for number, width in enumerate(hidden, start=1):
        layer = dense(step, number, x, width)
        x = activate(layer, activation)
        layers.append((layer, x))
    top = dense(step, len(hidden) + 1, x, step.outputs)

    error = output_error(step, top.z)
    descent = Descent(step)
    descent.layer(top, error)

    for layer, h in layers:
        n, shape = layer.number, (step.outputs, h.shape[1])
        # A state that is never updated is a constant matrix.
        feedback = step.state(f"feedback{n}", shape, "feedback", uniform=spread, like=top.weight)
        gradient = (error @ feedback).quantize(f"gradient{n}", "gradient")
        delta = through(activation, h, gradient).quantize(f"delta{n}", "gradient")
        descent.layer(layer, delta)
