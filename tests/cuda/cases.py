"""Small models that between them take every path through the kernels, and the GPUs to plan them for."""

import dataclasses
from typing import NamedTuple

import numpy as np

from vocoder.cuda.plans import Limits, ranked_plans
from vocoder.model import Conditioner, Decoder, Sampler, Stage
from vocoder.model.shapes import random_model

HOPPER_CLUSTERS = {2: 66, 4: 30, 5: 22, 6: 17, 7: 15, 8: 15} | dict.fromkeys(range(10, 17), 7)
H100 = Limits("H100", (9, 0), 132, 227 * 1024, HOPPER_CLUSTERS)
SMALL = {"sms": 28, "shared_bytes": 99 * 1024, "clusters": {}}
GPUS = {
    "sm_75": Limits("T4", (7, 5), 40, 64 * 1024, {}),
    "sm_80": Limits("A100", (8, 0), 108, 163 * 1024, {}),
    "sm_86": Limits("RTX 3060", (8, 6), **SMALL),
    "sm_89": Limits("RTX 4090", (8, 9), 128, 99 * 1024, {}),
    "sm_90": H100,
    "sm_120": Limits("RTX 5090", (12, 0), 170, 99 * 1024, {}),
}


def small_model(**options):
    return random_model(
        **{"L": 3, "R": 24, "H": 20, "S": 40, "M": 33, "O": 37, "C": 5, "cycle": 2, "unfolds": (2, 3)} | options
    )


def with_every_stage(model):
    rng = np.random.default_rng(1)

    def stage(*shape, **options):
        weight = (rng.standard_normal(shape) / np.sqrt(shape[2] * shape[3])).astype(np.float32)
        return Stage(weight=weight, bias=rng.standard_normal(shape[1]).astype(np.float32) / 4, **options)

    stages = (
        stage(1, 8, 4, 6, left=1, edge="replicate", activation="relu", slope=0.2),
        stage(3, 8, 3, 4, left=2, groups=2, activation="gelu", residual=True),
        stage(2, model.network.shape.C, 2, 8, activation="relu"),
    )
    return dataclasses.replace(model, conditioner=Conditioner(stages, margin=1))


class Case(NamedTuple):
    """Names a kernel, and the constants that tell which of its layouts to use."""

    source: str
    model: object
    streams: int
    constants: tuple = ()
    precision: str = "float16"
    limits: Limits = H100

    def choose(self, shape, precision, streams, limits):
        plans = ranked_plans(shape, precision, streams, limits)
        return next(
            plan for plan in plans if plan.source == self.source and set(self.constants) <= plan.constants.items()
        )


def ring(model, streams, team=1, parts=1, cluster=1, **limits):
    constants = ("TEAM", team), ("PARTS", parts), ("CLUSTER", cluster)
    return Case("ring", model, streams, constants, limits=few(**limits))


def float_ring(model, streams, depth=1, cluster=1, **limits):
    return Case("float_ring", model, streams, (("DEPTH", depth), ("CLUSTER", cluster)), "float32", few(**limits))


def batch(model, streams, groups):
    return Case("batch", model, streams, (("GROUPS", groups),))


def warpgroup(model, streams, **limits):
    return Case("warpgroup", model, streams, limits=few(**limits))


def general(model, streams, precision="float32"):
    return Case("general", model, streams, precision=precision)


def few(**limits):
    """Room for so few rings that the streams form full groups, and several of them."""
    return dataclasses.replace(H100, **limits)


PRIMED = {"E": 3, "start": (None, 2, 5), "priming": 4, "embedding_tanh": True, "sampler": Sampler("softmax", 0.8, 0.05)}
LOGISTIC = {"kind": "logistic", "O": 30, "K": 3, "speakers": 3, "residual_scale": 0.5**0.5}
BANDED = {"kind": "gaussian", "B": 4, "O": 60, "E": 8, "start": (None, 0.5, 0, 0, 0.1, 0.2, -0.3, 0.4), "priming": 2}
TWO_BANDS = {"kind": "logistic", "B": 2, "O": 4, "E": 2}
EIGHT_BANDS = {"kind": "gaussian", "B": 8, "O": 120, "E": 24}
SHAPED = Decoder(mu=255, emphasis=0.5, mlsa=np.array([0.1, 0.4, -0.2], np.float32), mlsa_alpha=0.4)

CASES = {
    "ring in one cluster": ring(small_model(L=3, H=64, R=64, **PRIMED), 11, cluster=4, clusters={4: 1}),
    "ring through L2": ring(with_every_stage(small_model(L=5, **LOGISTIC)), 10, sms=4),
    "ring across clusters": ring(small_model(L=3, H=80, R=40, C=0, O=256), 3, cluster=2, clusters={2: 6}),
    "ring of teams through L2": ring(
        dataclasses.replace(small_model(L=2, R=150, H=50, kind="gaussian", O=2), decoder=SHAPED),
        9,
        team=2,
        sms=6,
        shared_bytes=28 * 1024,
    ),
    "ring of teams across clusters": ring(small_model(L=3, K=1, S=300, M=260), 2, team=2, cluster=4, clusters={4: 2}),
    # An odd number of groups, so that each one's result changes places from step to step.
    "ring of teams with three groups": ring(small_model(L=1, H=64), 17, team=2, parts=2, cluster=4, clusters={4: 1}),
    "ring of teams in two parts": ring(small_model(L=2, R=100, H=40, **LOGISTIC), 2, team=2, parts=2, sms=6),
    "ring with bands": ring(small_model(K=3, **BANDED), 9, cluster=4, clusters={4: 1}),
    "ring with eight bands": ring(small_model(L=2, **EIGHT_BANDS), 3, cluster=4, clusters={4: 1}),
    "float ring with eight bands": float_ring(small_model(L=1, **EIGHT_BANDS), 1),
    "float ring with bands": float_ring(small_model(L=2, **BANDED), 2, depth=2, sms=3),
    "float ring in one cluster": float_ring(small_model(L=2, S=256, O=256, **PRIMED), 3, cluster=4, clusters={4: 1}),
    "float ring through L2": float_ring(with_every_stage(small_model(L=3, **LOGISTIC)), 3, depth=2, sms=8),
    "float ring across clusters": float_ring(
        small_model(L=3, H=80, R=130, S=300, C=0, speakers=2), 2, cluster=2, clusters={2: 3}, shared_bytes=48 * 1024
    ),
    "float ring with no history": float_ring(small_model(L=1, K=1, C=0, kind="gaussian", O=2), 1),
    "batch of two blocks": batch(with_every_stage(small_model(L=4, C=12, **PRIMED)), 25, groups=3),
    "batch with mixtures": batch(small_model(L=2, R=70, H=70, S=300, C=0, **LOGISTIC), 9, groups=2),
    "batch of one layer": batch(small_model(L=1, K=1, O=256, C=96, unfolds=(3, 2)), 2, groups=4),
    "batch with bands": batch(small_model(L=2, **BANDED), 19, groups=3),
    "batch with eight bands": batch(small_model(L=1, **EIGHT_BANDS), 26, groups=4),
    "warpgroup with eight bands": warpgroup(small_model(L=1, **EIGHT_BANDS), 10),
    "warpgroup with bands": warpgroup(small_model(L=2, K=3, **BANDED), 11),
    "warpgroup with two bands": warpgroup(small_model(L=1, **TWO_BANDS), 10),
    "warpgroup of two blocks": warpgroup(small_model(L=4, S=256, M=200, O=256, C=80, **PRIMED), 67),
    "warpgroup with mixtures": warpgroup(
        with_every_stage(small_model(L=3, dilations=(1, 3, 2), **LOGISTIC)), 10, shared_bytes=148 * 1024
    ),
    "warpgroup of one layer": warpgroup(small_model(L=1, K=1, O=150), 2),
    "general in float32": general(with_every_stage(small_model(**PRIMED)), 2),
    "general with mixtures": general(small_model(L=2, R=260, C=0, **LOGISTIC), 2),
    "general with eight bands": general(small_model(L=1, **EIGHT_BANDS), 1),
    "general with two bands": general(small_model(L=2, C=0, **TWO_BANDS), 2),
    "general in float16": general(small_model(L=2, K=9, cycle=1, kind="gaussian", O=6), 2, "float16"),
}
