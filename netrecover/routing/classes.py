"""Classes of vehicle: what each one pays for, where it may drive, and the room that it takes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, TypeAlias

import numpy as np

from netrecover.columns.uses import is_car
from netrecover.errors import InputError
from netrecover.labels import listing
from netrecover.routing.attributes import CARS, check_number, class_names
from netrecover.routing.network import Network
from netrecover.routing.turns import admits
from netrecover.synonyms import plain


@dataclass(frozen=True)
class VehicleClass:
    """One class of vehicle. All classes share the links' travel times.

    Parameters
    ----------
    pcu
        Passenger car units: how many cars one such vehicle counts for in the congestion.
    length_weight, toll_weight
        The class's cost per unit of `length` and of `toll`. By default those of the call.
    uses
        Further names by which the edge attribute `allowed_uses` and the turn rules know the class.

    Examples
    --------
    >>> import networkx as nx, netrecover as nr
    >>> graph = nx.DiGraph([("a", "b"), ("b", "c"), ("a", "c", {"allowed_uses": "car"})])
    >>> classes = {"car": nr.VehicleClass(), "hgv": nr.VehicleClass(pcu=2.5)}
    >>> costs = nr.route(graph, classes=classes).costs
    >>> float(costs["a", "c", "car"]), float(costs["a", "c", "hgv"])
    (1.0, 2.0)
    """

    pcu: float = 1.0
    length_weight: float | None = None
    toll_weight: float | None = None
    uses: str | Iterable[str] | None = None

    def __post_init__(self) -> None:
        check_number(self.pcu, "pcu", positive=True)
        for name in ("length_weight", "toll_weight"):
            if getattr(self, name) is not None:
                check_number(getattr(self, name), name)


# Mappings are invariant in their keys, so a narrower type would refuse a dict[str, VehicleClass].
Classes: TypeAlias = Mapping[Any, VehicleClass]


def class_networks(network: Network, classes: Classes) -> dict[Hashable, Network]:
    """The network as each class meets it: with its weights, its turns, and its links closed."""
    valid = isinstance(classes, Mapping) and all(
        isinstance(v, VehicleClass) for v in classes.values()
    )
    if not (valid and classes):
        raise InputError('classes must map names to classes, as {"car": nr.VehicleClass()} does.')
    return {name: _class_network(network, name, vehicle) for name, vehicle in classes.items()}


def _class_network(network: Network, name: Hashable, vehicle: VehicleClass) -> Network:
    try:
        network = network.weighted(vehicle.length_weight, vehicle.toll_weight)
    except InputError as error:
        raise InputError(f"Class {name}: {error}") from None
    names = frozenset({str(name).casefold()}) | (class_names(vehicle.uses) or set())
    names |= CARS if any(is_car(plain(word)) for word in names) else set()
    fixed = network.fixed_cost
    if network.allowed_uses:
        allowed = np.array([admits(listed, names) for listed in network.allowed_uses])
        if not allowed.any():
            known = sorted(frozenset().union(*filter(None, network.allowed_uses)))
            raise InputError(
                f"No link allows the class {name}: allowed_uses names only {listing(known, 12)}. "
                "Give the class one of those names, or list them in its uses."
            )
        fixed = np.where(allowed, fixed, np.inf)
    network = replace(network, fixed_cost=fixed, pcu=float(vehicle.pcu), class_names=names)
    no_more = np.arange(0), np.arange(0), np.zeros(0)
    return network.with_turns(*no_more) if network.turns.by_class else network


def parse_classes(texts: Iterable[str]) -> dict[str, VehicleClass]:
    """Classes from texts such as "car" and "hgv:pcu=2.5,length_weight=0.5,uses=truck+goods"."""
    classes, known = {}, [field.name for field in fields(VehicleClass)]
    for text in texts:
        name, _, settings = (part.strip() for part in text.partition(":"))
        options: dict[str, Any] = {}
        try:
            if not name or name in classes or "=" in name:
                raise InputError("it needs a name of its own, as in hgv:pcu=2.5.")
            for setting in filter(None, settings.split(",")):
                key, _, value = (part.strip() for part in setting.partition("="))
                if (key := key.lower().replace("-", "_")) not in known:
                    raise InputError(f"{key!r} is not one of {listing(known)}.")
                options[key] = value.split("+") if key == "uses" else float(value)
            classes[name] = VehicleClass(**options)
        except ValueError as error:
            raise InputError(f"--class {text}: {error}") from None
    return classes
