"""A network, a model's step and its local linear model, for export. `single` explains the model's form."""

from collections.abc import Mapping
from functools import reduce
from operator import mul

import numpy as np
from scipy.linalg import block_diag

from pwlnn.models.model import Model
from pwlnn.numerics.network import Network
from pwlnn.numerics.step import Layers, Slopes, Value, Within, constant, joined
from pwlnn.targets.single import Form, recentred, rounded


def network_step(network: Network, x: Value, probability: bool) -> Value:
    """With `probability`, the network gives a logit, and the result is its logistic function."""
    network = recentred(network)
    y = (x - network.center).named("centred").through(Layers(network), "result")
    return y.logistic() if probability else y


def memory(model: Model, form: Form) -> dict[str, list[int | float]]:
    """What a step keeps, but for the inputs, with each column at rest: an output's index, or a number.

    `past` is the outputs' level and differences that the last step started from, and `next` what it made of them.
    """
    outputs = len(model.outputs)
    level, zeros = list[int | float](range(outputs)), list[int | float]([0.0] * outputs)
    fields = {"result": level} if model.observers else {}
    for time in ("next", "past")[: 1 + bool(form.depth)]:
        fields |= {f"{time}0": level, f"{time}_rest": zeros} | {
            f"{time}{j}": zeros for j in range(1, form.order)
        }
    fields |= {"older": zeros * (form.depth - form.order)} if form.depth > form.order else {}
    if model.observers:
        states = sum(len(one.gains) for one in model.observers)
        fields |= {"load": zeros, "drift": zeros[:1] * states, "age": [model.lags.longest + 1.0]}
    return fields


class ModelStep:
    """The result `y` and the new `state`, from the `last` values of the `memory`.

    `inputs` has the inputs' terms of phi. How their past is kept is up to the target.
    """

    def __init__(
        self, model: Model, form: Form, inputs: Value, y_prev: Value, last: Mapping[str, Value]
    ) -> None:
        self.model, self.form, outputs = model, form, len(model.outputs)
        self.past = past = self._observed(y_prev, last) if model.observers else self._as_given(y_prev, last)
        level, rest = (
            (past["past0"], past["past_rest"]) if form.depth else (constant(form.center), constant(0.0))
        )
        slots = [past[f"past{j}"] for j in range(1, form.order)]
        driven = len(form.levels) - inputs.width
        of_inputs = form.from_phi[-inputs.width :, driven:]
        self._x = joined(
            [level - form.center + rest] * bool(form.depth)
            + slots
            + [past[name] for name in past.keys() & {"older"}]
            + [inputs.weighed(of_inputs, -of_inputs @ form.levels[driven:])]
        )

        change = self._x.named("x").through(Layers(form.network), "highest") + past.get("load", 0.0)
        changes: list[Value] = []
        for j, slot in reversed(list(enumerate(slots, 1))):
            changes.insert(0, change := (slot + change).named(f"change{j}"))
        step = (change + rest).named("step")
        total = (level + step).named("total")

        # The clamp applies to a sum together with its remainder.
        bounds = model.equation.low, model.equation.high
        low, high, low_rest, high_rest = map(
            constant, (*map(rounded, bounds), *(rounded(b - rounded(b)) for b in bounds))
        )
        if model.observers:
            low = (low + past["load"].at_least(0.0)).named(
                "low", "The clamp holds with the load and without it."
            )
            high = (high + past["load"].at_most(0.0)).named("high")
        self._level = (total.clip(low, high) + total * 0.0).named("next", "NaN if the total is infinite.")
        self._bounds = low, high
        over = (level - self._level + step).named("over")
        rest = over.clip(low - self._level + low_rest, high - self._level + high_rest).named("rest")
        cut = (rest - over).named(
            "cut", "What the clamp takes from the newest sample, and so from its differences."
        )
        self.state = past | {"next0": self._level, "next_rest": rest}
        self.state |= {f"next{j}": one + cut for j, one in enumerate(changes, 1)}

        self.y, self._drift = self._level, constant(np.zeros(outputs))
        if model.observers:
            self._drift = past["drift"].columns(self._drift_columns)
            self.y = self.state["result"] = (self._level + self._drift).named("result")

    @property
    def _drift_columns(self) -> list[int]:
        return np.cumsum([0, *(len(one.gains) for one in self.model.observers[:-1])]).tolist()

    def _differences(self, y_prev: Value, last: Mapping[str, Value]) -> dict[str, Value]:
        """The past, if `y_prev` is a sample to be taken as it is."""
        form, fresh = self.form, {"0": y_prev, "_rest": constant(0.0)}
        for j in range(1, form.order):
            difference = fresh[str(j - 1)] - last[f"past{j - 1}"] - (last["past_rest"] if j == 1 else 0.0)
            fresh[str(j)] = difference.named(
                f"given{j}", "The differences, if y_prev is a sample from outside."
            )
        return fresh

    def _older(self, last: Mapping[str, Value]) -> dict[str, Value]:
        if "older" not in last:
            return {}
        return {
            "older": joined([last[f"past{self.form.order - 1}"], last["older"]]).columns(
                range(last["older"].width)
            )
        }

    def _as_given(self, y_prev: Value, last: Mapping[str, Value]) -> dict[str, Value]:
        """Only the model's own result keeps its rest and its differences. The test also keeps an old NaN out."""
        own, fresh = y_prev.equals(last["next0"]), self._differences(y_prev, last)
        past = {
            f"past{n}": own.choose(last[f"next{n}"], fresh[n]).named(f"past{n}") for n in fresh if n != "0"
        }
        return self._older(last) | {"past0": y_prev.named("past0")} | past if self.form.depth else {}

    def _observed(self, y_prev: Value, last: Mapping[str, Value]) -> dict[str, Value]:
        """The equations of `models.observer`, once samples taken as they are have filled the lags.

        Its own result is no news to it, and neither is a sample that is not finite.
        """
        form, observers, outputs = self.form, self.model.observers, y_prev.width
        # A result that is not finite has spoilt the state, and then it starts anew.
        sound = last["next0"].weighed(np.ones((1, outputs)), last["age"]).is_finite()
        age = sound.choose(last["age"], 0.0).named("age")
        ready = age > self.model.lags.longest + 0.5
        gap = (y_prev - last["next0"] - last["drift"].columns(self._drift_columns) - last["next_rest"]).named(
            "gap"
        )
        news = (
            y_prev.equals(last["result"])
            .choose(0.0, (ready & gap.is_finite()).choose(gap, 0.0))
            .named("news")
        )

        gains = form.from_past @ np.transpose(
            [np.pad(one.levels, (0, form.depth))[: form.depth] for one in observers]
        )
        fresh, past = self._differences(y_prev, last), self._older(last)
        if past:
            past["older"] = news.weighed(
                np.vstack([np.diag(row) for row in gains[form.order :]]), past["older"]
            )
        if form.depth:
            move = (last["next_rest"] + news * gains[0]).named("move", "The observer's corrections.")
            level = (last["next0"] + move).named("level")
            estimate = {"0": level, "_rest": move - (level - last["next0"])}
            estimate |= {str(j): last[f"next{j}"] + news * gains[j] for j in range(1, form.order)}
            past |= {f"past{n}": ready.choose(estimate[n], fresh[n]) for n in fresh}
        transition = block_diag(*(one.transition for one in observers))
        drift = news.weighed(transition @ block_diag(*(one.gains[:, None] for one in observers)))
        past["drift"] = ready.choose(last["drift"].weighed(transition, drift), 0.0)
        past["load"] = ready.choose(last["load"] + news * [one.load_gain for one in observers], 0.0)
        past["age"] = ready.choose(age, age + 1.0)
        return {name: value.named(name.replace("age", "next_age")) for name, value in past.items()}

    def local(self) -> dict[str, Value]:
        """y[o] = offset[o] + coefficients[o] . phi at this step, and whether it was `inside` the data."""
        form, region, level, (low, high) = self.form, self.model.region, self._level, self._bounds
        signals, network = self.model.lags.terms[:, 0].tolist(), form.network
        outputs, terms = level.width, len(signals)
        owner = np.repeat(np.arange(outputs), terms)

        # From the highest difference's slopes against x to the output's against phi.
        unmix = np.kron(np.eye(outputs), form.from_phi.T)
        slopes = (
            self._x.named("x").through(Slopes(network), "rates")
            if network.neurons
            else constant(network.bypass)
        )
        free = ((level > low) & (level < high)).number().named("unclamped")
        coefficients = (
            free.columns(owner.tolist()) * slopes.weighed(unmix, unmix @ form.summed.ravel())
        ).named("slope")
        phi = self._x.weighed(form.to_phi, form.levels)
        if self.model.observers:
            phi = phi + self._drift.columns([signal if signal < outputs else None for signal in signals])
        shares = coefficients * phi.named("phi").columns([*range(terms)] * outputs)

        half = np.maximum(region.high - region.low, 1e-12) / 2
        shift = region.directions @ (form.levels - region.center) - (region.low + region.high) / 2
        within = Within(region.directions @ form.to_phi / half[:, None], shift / half)
        covered = self._x.named("point").through(within, "covered")
        # Only a clamp at which the data shows a saturation belongs to the region.
        floor, ceiling = np.transpose([output.saturates for output in self.model.outputs])
        if floor.any() or ceiling.any():
            free = (
                (level > low - np.where(floor, np.inf, 0)) & (level < high + np.where(ceiling, np.inf, 0))
            ).number()
        offset = shares.weighed(-np.eye(outputs)[:, owner], self.y)
        return {"coefficients": coefficients, "offset": offset, "inside": reduce(mul, free.parts(), covered)}
