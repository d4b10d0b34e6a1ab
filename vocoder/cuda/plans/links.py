"""What the plans of the two rings share. See links.cuh."""

import math
from dataclasses import dataclass

from vocoder.cuda.plans.plan import Limits, Plan, round_up, vectors_bytes

NEAR_HOP, FAR_HOP = 130, 800  # cycles, inside a cluster and through L2, by reads of the clock in the ring kernel


@dataclass(frozen=True)
class Rings:
    """As many rings as fit, each of at least `needed` blocks."""

    needed: int
    cluster: int
    group: int  # streams that travel together
    streams: int
    limits: Limits

    @property
    def blocks(self) -> int:
        return round_up(self.needed, self.cluster)

    @property
    def count(self) -> int:
        sms = self.limits.clusters[self.cluster] * self.cluster if self.cluster > 1 else self.limits.sms
        return min(sms // self.blocks, self.streams)

    @property
    def groups(self) -> int:
        """The groups that each ring serves when every slot is busy."""
        return math.ceil(self.streams / max(self.count, 1) / self.group)

    @property
    def polls(self) -> bool:
        """Some of its links go through L2."""
        return self.cluster < self.blocks

    def far_hops(self, hops: int) -> int:
        """How many of a lap's `hops` go through L2: all without clusters, and otherwise one out of each cluster."""
        clusters = self.blocks // self.cluster
        if self.cluster == 1:
            return hops
        return clusters if clusters > 1 else 0

    def inbox_bytes(self, words: int) -> int:
        return inbox_bytes(words, self.group, self.groups if self.cluster > 1 else 1)

    def constants(self, mailbox_words: int) -> dict[str, int]:
        sizes = {"BLOCKS": self.blocks, "CLUSTER": self.cluster, "GROUP": self.group, "GROUPS": self.groups}
        return sizes | {"MAILBOX_BYTES": 8 * mailbox_words * self.group * self.groups}

    def describe(self, share: str) -> str:
        links = f"in clusters of {self.cluster}" if self.cluster > 1 else "linked through L2"
        return f"{self.count} x {self.blocks} SMs, {share}, {links}"


@dataclass(frozen=True, kw_only=True)
class LinkedPlan(Plan):
    rings: int

    @property
    def workspace_bytes(self) -> int:
        return self.rings * self.constants["MAILBOX_BYTES"]

    @property
    def resident_streams(self) -> int:
        return self.rings

    def spread(self, streams: int) -> int:
        return math.ceil(streams / self.rings)  # narrow groups, and few of them, are the fastest


def inbox_bytes(words: int, group: int, places: int) -> int:
    return places * vectors_bytes(words, group) + round_up(8 * places, 16)


def layers_an_sm(depth: int) -> str:
    return f"{depth} layer{'s' * (depth > 1)} an SM"
