"""The law of `controllers.predictive.law`, and its solver, as ONNX graphs for one loop at a time.

Vectors are columns. Only what is recursive runs in a loop: the rest is done for the whole horizon at once.
"""

from typing import Any

import numpy as np

from pwlnn.controllers.predictive.horizon import MOVES
from pwlnn.controllers.predictive.law import FARTHEST, HISTORY, SURPRISE
from pwlnn.controllers.predictive.mpc import MPC
from pwlnn.controllers.predictive.prediction import FADE, NEGLIGIBLE
from pwlnn.controllers.predictive.predictor import EDGE
from pwlnn.controllers.predictive.solver import RIDGE, SLIGHT, STIFFNESS
from pwlnn.numerics.activations import activation_named
from pwlnn.targets.onnx_tensors import Graph, Tensor


def mpc_graphs(mpc: MPC) -> dict[str, bytes]:
    return {"controller.onnx": _Step(mpc).file(), "reset.onnx": _reset(mpc)}


def _reset(mpc: MPC) -> bytes:
    """`start_state` is affine in each signal alone, but for the limits, to which the first step moves u."""
    graph, predictor, at = Graph(), mpc.predictor, mpc.layout
    sizes = {"u": len(mpc.inputs), "measurement": len(mpc.outputs), "disturbance": len(mpc.disturbances)}
    u, y, *d = (graph.given(name, size) for name, size in sizes.items() if size)
    scaled = (graph.joined([y, u, *d], 1) - predictor.middle) / predictor.span
    free = mpc.with_limits(-1e300, 1e300)

    def started(levels: Any) -> Any:
        y, u, d = np.split(
            predictor.middle + levels * predictor.span, np.cumsum([len(mpc.outputs), sizes["u"]])
        )
        return free.start_state(u, y, d)[at.first :]

    rest = started(0.0)
    copies = np.rint([started(unit) - rest for unit in np.eye(len(predictor.span))])
    state = graph.joined([u, np.transpose(mpc.limits).reshape(1, -1), scaled @ copies + rest], 1)
    return graph.file("reset", state=(state, at.size))


class _Step:
    def __init__(self, mpc: MPC) -> None:
        self.graph, self.law, self.mpc = Graph(), mpc.law, mpc
        self.outputs, self.moved, self.measured = map(len, (mpc.outputs, mpc.inputs, mpc.disturbances))
        self.memory, self.samples, self.size = mpc.predictor.memory, mpc.horizon, self.moved * MOVES
        self.y = np.arange(self.outputs)
        self.u, self.d = (
            self.outputs + np.arange(self.moved),
            self.outputs + self.moved + np.arange(self.measured),
        )
        signals, lags = self.law.terms.T
        self.inputs = np.flatnonzero(signals >= self.outputs)
        self.spread = np.zeros((len(signals), self.outputs * self.memory))
        """From the terms to the outputs' past, newest first."""
        own = np.flatnonzero(signals < self.outputs)
        self.spread[own, (lags[own] - 1) * self.outputs + signals[own]] = 1.0
        self.activation = activation_named(mpc.model.network.activation)

    def file(self) -> bytes:
        graph, law, at, outputs, moved, depth = (
            self.graph,
            self.law,
            self.law.at,
            self.outputs,
            self.moved,
            self.law.depth,
        )
        setpoint, measurement = (
            graph.given(name, outputs).reshape(-1, 1) for name in ("setpoint", "measurement")
        )
        read = graph.given("disturbance", self.measured).reshape(-1, 1) if self.measured else None
        ahead = graph.given("ahead", self.samples * outputs).reshape(-1, outputs).transposed()
        state = graph.given("state", at.size).reshape(-1)
        rows = [moved] * 6 + [outputs] * 3 + [len(law.span), 1, 1]
        last = {
            name: state.take(np.arange(start, stop).reshape(count, -1))
            for name, start, stop, count in zip(at._fields, at, at[1:], rows, strict=False)
        }

        applied = self.scaled(last["u"], self.u)
        past_u = graph.joined([last["past"].take(self.u), applied], 1).take([*range(depth - 1), depth], 1)
        d = None
        if read is not None:
            past_d = last["past"].take(self.d)
            now = read.is_finite().choose(self.scaled(read, self.d), past_d.take([depth - 1], 1))
            d = graph.joined([past_d, now], 1).take(np.arange(depth + self.samples).clip(max=depth), 1)
        window = self.window(d)
        y = self.scaled(measurement, self.y)
        stay = graph.joined([past_u, applied], 1).take(np.arange(depth + self.samples).clip(max=depth), 1)
        level, load, past_y = self.observed(
            last, self.drive(stay, d, window, [depth]), y, measurement.is_finite()
        )

        setpoint = graph.constant(law.importance[:, None]).equals(0.0).choose(measurement, setpoint)
        sound = (setpoint * 0.0 + measurement * 0.0).sum().equals(0.0)
        goal, setpoints = self.aim(last["setpoints"], setpoint, ahead)
        plan, value, lower, upper = self.bounds(last, applied, window)

        def driven(knots: Tensor) -> tuple[Tensor, ...]:
            track = graph.joined([past_u, knots.reshape(moved, MOVES) @ law.basis[depth:].T], 1)
            return self.drive(track, d, window, range(depth + 1, depth + 1 + self.samples))

        course, effects = self.predicted(level, load, past_y, driven(plan))

        knots, weighted = (
            plan.reshape(-1, 1),
            (effects * np.tile(law.importance, self.samples)[:, None]).transposed(),
        )
        each = np.kron(np.eye(moved), np.ones((MOVES, 1)))
        errors = (course - (goal - level).transposed()).reshape(-1, 1)
        gradient = (law.penalty + law.homing) @ knots - (law.homing @ each) @ last["first"]
        gradient = gradient - (law.effort * np.eye(self.size)[:, ::MOVES]) @ applied + weighted @ errors
        soft = None
        if len(law.checks):
            own, places = law.checks[:, 0], (law.checks[:, 1] - 1) * outputs + law.checks[:, 0]
            value = graph.joined([value, course.reshape(-1, 1).take(places) + level.take(own)])
            lower, upper = (
                graph.joined([lower, law.floor[own, None]]),
                graph.joined([upper, law.ceiling[own, None]]),
            )
            soft = effects.take(places)
        hessian = weighted @ effects + (law.penalty + law.homing)
        found = self.solved(hessian, gradient, soft, value, lower, upper)
        if len(law.bias):
            change, moved_by = found - knots, self.run(level, load, past_y, driven(found))[0] - course
            foreseen = (change * (hessian @ change)).sum() + NEGLIGIBLE
            missed = moved_by - (effects @ change).reshape(-1, outputs)
            unforeseen = (missed * missed * law.importance).sum()
            found = found - change * (1.0 - (foreseen / (foreseen + unforeseen * 3.0)).op("Sqrt"))

        solved = (found * 0.0).sum().equals(0.0)
        failed, found = sound & ~solved, found.reshape(moved, MOVES)
        wanted = last["u"] + law.span[self.u, None] * (found.take([0], 1) - applied)
        u = (sound & solved).choose(wanted, last["u"]).clip(last["low"], last["high"])
        command = self.scaled(u, self.u)
        past = [failed.choose(0.0, past_y), graph.joined([past_u, command], 1).take(range(1, depth + 1), 1)]
        changed = {
            "u": u,
            "dwelt": last["dwelt"] + (command - last["dwelt"]) / float(self.samples),
            "plan": sound.choose(solved.choose(found, command), last["plan"]),
            "level": failed.choose(y, level),
            "load": failed.choose(0.0, load),
            "setpoints": sound.choose(setpoints, last["setpoints"]),
            "past": graph.joined(past + ([] if d is None else [d.take(range(1, depth + 1), 1)])),
            "fresh": failed.number(),
            "failures": sound.choose(solved.choose(0.0, last["failures"] + 1.0), last["failures"]),
        }
        following = graph.joined([part.reshape(-1) for part in (last | changed).values()])
        return graph.file("controller", u=(u, moved), next_state=(following, at.size))

    def scaled(self, values: Tensor, signals: Any) -> Tensor:
        return ((values - self.law.middle[signals, None]) / self.law.span[signals, None]).clip(
            -FARTHEST, FARTHEST
        )

    def window(self, d: Tensor | None) -> tuple[Tensor, Tensor]:
        """Actuators x samples, from `depth` ago."""
        low, high = (
            self.graph.constant(line.repeat(self.law.depth + self.samples, 1))
            if d is None
            else line[:, 1:] @ d.clip(-EDGE, EDGE) + line[:, :1]
            for line in self.law.edges
        )
        low = low.clip(-0.5, 0.5)
        return low, high.clip(low, 0.5)

    def drive(
        self, u: Tensor, d: Tensor | None, window: tuple[Tensor, Tensor], columns: Any
    ) -> tuple[Tensor, ...]:
        """The inputs' share, in each of these columns, of the neurons' inputs and of the outputs. Then their excess."""
        law, graph, terms = self.law, self.graph, self.inputs
        places = (law.terms[terms, 0] - self.outputs) * (law.depth + self.samples) - law.terms[terms, 1]
        places = np.add.outer(list(columns), places)
        whole, inside = (
            graph.joined(parts).reshape(-1).take(places)
            for parts in (
                ([u], [u.clip(*window)]) if d is None else ([u, d], [u.clip(*window), d.clip(-EDGE, EDGE)])
            )
        )
        excess = whole - inside
        beyond = excess.at_least(0.0) @ law.above[:, terms].T + excess.at_most(0.0) @ law.below[:, terms].T
        return inside @ self.padded(law.hidden[terms]), inside @ law.bypass[:, terms].T + beyond, excess

    @staticmethod
    def padded(neurons: Any) -> Any:
        """A linear model gets one idle neuron: old runtimes fail on empty tensors."""
        return neurons if neurons.shape[-1] else np.zeros((*neurons.shape[:-1], 1))

    def run(self, level: Tensor, load: Tensor, past: Tensor, drive: tuple[Tensor, ...]) -> list[Tensor]:
        """The outputs and the neurons' inputs, with a row for each row of `drive`. `past` ends just before it."""
        law, graph, inside = self.law, self.graph, level.clip(-EDGE, EDGE)
        excess = level - inside
        base = law.offset[:, None] + load + law.leak @ inside
        base = base + law.leak_above @ excess.at_least(0.0) + law.leak_below @ excess.at_most(0.0)
        lifted = inside.transposed() @ self.padded(law.lift) + self.padded(law.bias)

        def sample(recent: Tensor, pushed: Tensor, linear: Tensor) -> list[Tensor]:
            z = recent.op("Gemm", self.spread.T @ self.padded(law.hidden), pushed)
            y = recent.op("Gemm", (law.bypass @ self.spread).T, linear)
            y = self.chain(self.activation.onnx, z).op("Gemm", self.padded(law.weights).T, y)
            return [graph.joined([y, recent], 1).take(range(self.spread.shape[1]), 1), y, z]

        recent = past.take(law.depth - 1 - np.arange(self.memory), 1).transposed().reshape(1, -1)
        shapes = [(1, width) for width in (self.spread.shape[1], self.outputs, len(self.padded(law.bias)))]
        _, y, z = graph.scan(sample, shapes, recent, drive[0] + lifted, drive[1] + base.transposed())
        return [y.reshape(-1, self.outputs), z.reshape(-1, len(self.padded(law.bias)))]

    def chain(self, operators: Any, z: Tensor, h: Tensor | None = None) -> Tensor:
        for kind, *arguments in operators:
            z = self.graph.op(kind, *({"z": z, "h": h}.get(one, one) for one in arguments))
        return z

    def observed(
        self, last: dict[str, Tensor], drive: tuple[Tensor, ...], y: Tensor, seen: Tensor
    ) -> tuple[Tensor, ...]:
        """The level, the load, and the outputs' past up to now."""
        law, past, fresh = self.law, last["past"].take(self.y), last["fresh"] > 0.0
        now = self.run(last["level"], last["load"], past, drive)[0].transposed()
        load, now = fresh.choose(0.0 - now, last["load"]), fresh.choose(0.0, now)
        innovation = seen.choose((y - last["level"] - now).clip(-SURPRISE, SURPRISE), 0.0)
        gains = np.zeros((self.outputs, law.depth, self.outputs))
        gains[:, ::-1][:, : self.memory] = law.gains[: -self.outputs].reshape(self.outputs, self.memory, -1)
        past = self.graph.joined([past, now], 1).take(range(1, law.depth + 1), 1)
        past = past + (gains.reshape(-1, self.outputs) @ innovation).reshape(self.outputs, -1)
        level = last["level"] + past.take([law.depth - 1], 1)
        return level, load + law.gains[-self.outputs :] @ innovation, past - (level - last["level"])

    def aim(self, past: Tensor, setpoint: Tensor, ahead: Tensor) -> tuple[Tensor, Tensor]:
        """The coming set points (outputs x samples), and the new past ones."""
        law, graph, r = self.law, self.graph, self.scaled(setpoint, self.y)
        recent = graph.joined([r, past], 1)
        speeds = recent.take(range(HISTORY), 1) - past
        carried = r
        for changes, course in (
            (speeds, np.arange(1, self.samples + 1).clip(max=law.carried)),
            (speeds.take(range(3), 1) - speeds.take(range(1, 4), 1), law.bend[1:]),
        ):
            newest, older, oldest = (changes.take([age], 1) for age in range(3))
            least, most = (
                (older.at_least(oldest) * 2.0).at_most(0.0),
                (older.at_most(oldest) * 2.0).at_least(0.0),
            )
            carried = carried + newest.clip(least, most) * course
        known = (~ahead.is_finite()).number().op("CumSum", graph.whole(1)).equals(0.0)
        told = known.choose(self.scaled(ahead, self.y), 0.0)
        count = known.number().sum(1)
        final = (told * count.equals(np.arange(1, self.samples + 1)).number()).sum(1)
        goal = (count > 0.0).choose(known.choose(told, final), carried)
        return goal.clip(law.floor[:, None], law.ceiling[:, None]), recent.take(range(HISTORY), 1)

    def bounds(
        self, last: dict[str, Tensor], applied: Tensor, window: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, ...]:
        """The last plan, moved within the bounds, and the hard rows' values, lower bounds and upper bounds."""
        law, graph = self.law, self.graph
        low, high = self.scaled(last["low"], self.u), self.scaled(last["high"], self.u)
        knot, (least, greatest) = applied.clip(low, high), (side.take([law.depth], 1) for side in window)
        low = low.at_least(least.at_most(last["dwelt"] - law.stray).at_most(knot))
        high = high.at_most(greatest.at_least(last["dwelt"] + law.stray).at_least(knot))
        most, knots, lower, upper = np.outer(law.max_move, law.gaps), [], [], []
        for b in range(MOVES):
            below, above = low.at_least(knot - most[:, [b]]), high.at_most(knot + most[:, [b]])
            knot = last["plan"].take([b], 1).clip(below, above)
            knots.append(knot)
            lower.append(low if b else below)
            upper.append(high if b else above)
        plan, *ends = (graph.joined(side, 1) for side in (knots, lower, upper))
        rates = most[:, 1:].reshape(-1, 1)[: len(law.rows) - self.size]
        ends = [
            graph.joined([end.reshape(-1, 1)] + [sign * rates] * bool(rates.size))
            for end, sign in zip(ends, (-1, 1), strict=True)
        ]
        return plan, law.rows @ plan.reshape(-1, 1), *ends

    def predicted(
        self, level: Tensor, load: Tensor, past: Tensor, drive: tuple[Tensor, ...]
    ) -> tuple[Tensor, Tensor]:
        """The outputs along the plan (samples x outputs), and a row of derivatives by the knots for each."""
        law, graph, activation, terms = self.law, self.graph, self.activation, self.inputs
        course, z = self.run(level, load, past, drive)
        if piece := activation.linear_piece:
            sharpness, closed = self.padded(law.sharpness), np.isfinite(piece[1])
            slopes = ((1.0 - z.op("Abs") if closed else z) * sharpness + 0.5).clip(
                0.0, np.minimum(2 * sharpness, 1) if closed else 1.0
            )
        else:
            slopes = self.chain(activation.onnx_slope, z, self.chain(activation.onnx, z))
        products = np.einsum("oj,tj->jot", self.padded(law.weights), self.padded(law.hidden))
        local = (slopes @ products.reshape(len(products), -1)).reshape(
            self.samples, self.outputs, -1
        ) + law.bypass
        excess, direct = drive[2].reshape(self.samples, 1, -1), local.take(terms, 2)
        beyond = (excess > 0.0).choose(law.above[:, terms], law.below[:, terms])
        direct = direct + (beyond - direct) * (excess.op("Abs") / FADE).at_most(1.0)

        (signals, lags), ahead = law.terms[terms].T, law.depth + 1 + np.arange(self.samples)
        shares = (
            graph.constant(law.basis)
            .take(np.subtract.outer(ahead, lags))
            .take(np.arange(self.size) % MOVES, 2)
        )
        pushes = direct @ (shares * (signals[:, None] == self.outputs + np.arange(self.size) // MOVES))

        def sample(recent: Tensor, slopes: Tensor, pushed: Tensor) -> list[Tensor]:
            effect = slopes.op("Gemm", recent, pushed)
            return [graph.joined([effect, recent]).take(range(self.spread.shape[1])), effect]

        shapes = [(self.spread.shape[1], self.size), (self.outputs, self.size)]
        _, effects = graph.scan(sample, shapes, np.zeros(shapes[0]), local @ self.spread, pushes)
        return course, effects.reshape(-1, self.size)

    def solved(
        self,
        hessian: Tensor,
        gradient: Tensor,
        soft: Tensor | None,
        value: Tensor,
        lower: Tensor,
        upper: Tensor,
    ) -> Tensor:
        """The knots. `beyond` is the soft rows' side, with a 0 for each hard row."""
        graph, size, hard = self.graph, self.size, len(self.law.rows)
        count, unit, knots = hard + len(self.law.checks), np.eye(size), range(size)
        softs, is_soft = range(hard, count), np.arange(count)[:, None] >= hard
        excess = (value - value.clip(lower, upper)) * is_soft
        if soft is not None:
            gradient = gradient + soft.transposed() @ (excess.take(softs) * STIFFNESS)
        top = (~((upper - value).take(knots) > 0.0) & (gradient < 0.0)).number()
        bottom = (~((value - lower).take(knots) > 0.0) & (gradient > 0.0)).number()

        def eliminate(system: Tensor, pick: Tensor) -> list[Tensor]:
            column = system @ pick
            row = pick.take(knots).transposed() @ system
            pivot = row @ pick
            return [system - (column - pick.take(knots)) @ (row / (pivot + pivot.op("Sqrt") * 0.0))]

        def search(
            value: Tensor, slope: Tensor, side: Tensor, beyond: Tensor, tableau: Tensor
        ) -> list[Tensor]:
            curvature, free = hessian, 1.0 - side.op("Abs")
            if soft is not None:
                added = soft.transposed() @ (soft * beyond.take(softs).op("Abs"))
                curvature = curvature + added * (STIFFNESS * (1 + RIDGE * unit))
            if hard > size:
                curvature = tableau.take(knots).transposed() @ curvature @ tableau.take(knots)
            system = graph.joined(
                [curvature * (free @ free.transposed()) + (1.0 - free) * unit, 0.0 - slope * free], 1
            )
            move = graph.scan(eliminate, [(size, size + 1)], system, np.eye(size, size + 1)[..., None])[
                0
            ].take([size], 1)
            speed = tableau @ move
            if soft is not None:
                speed = graph.joined([speed, soft @ speed.take(knots)])

            bound = (beyond * 2.0 + speed.op("Sign") > 0.0).choose(upper, lower)
            meets = ~speed.equals(0.0) & ~(beyond * speed > 0.0)
            shares = meets.choose(((bound - value) / speed).clip(0.0, 1.0), 1.0)
            step = shares.op("ReduceMin", keepdims=0)
            blocked = step < 1.0
            blocking = (0.0 - shares).first_largest(count) * blocked.number()
            value = (blocking > 0.0).choose(bound, value + speed * step)
            slope, way = slope + (curvature @ move) * step, (blocking * speed).sum().op("Sign")
            beyond = beyond + blocking * is_soft * ((1.0 - beyond.op("Abs")) * way - beyond)

            row = tableau.transposed() @ blocking.take(range(hard))
            pivots = row.op("Abs") * free
            place = pivots.first_largest(size) * pivots
            turn = unit + place @ ((place - row) * (place * row).sum()).transposed()
            pulls = side * slope - (curvature * unit).sum(1) * SLIGHT
            loosest = pulls.first_largest(size) * (pulls > 0.0).number() * (~blocked).number()
            side = side * (1.0 - loosest) + place * way
            return [
                blocked | (loosest.sum() > 0.0),
                value,
                turn.transposed() @ slope,
                side,
                beyond,
                tableau @ turn,
            ]

        start = (value, gradient, top - bottom, excess.op("Sign"), self.law.rows)
        return graph.repeat(search, self.law.rounds, *start)[0].take(knots)
