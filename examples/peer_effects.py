"""Peer effects on a network, with neighbours' neighbours as instruments.

Each pupil's grade depends on their own study time, on their friends' study time, and on their
friends' grades. The last is endogenous, since the pupil affects those friends in turn. But friends
of friends who are not the pupil's own friends reach the pupil only through those grades, so their
study time is an instrument.
"""

import networkx as nx
import numpy as np
import pandas as pd

import netrecover as nr

PEER_EFFECT = 0.4

# Sixty schools of thirty pupils, with friendships inside each school.
rng = np.random.default_rng(0)
schools = [nx.connected_watts_strogatz_graph(30, 4, 0.3, seed=school) for school in range(60)]
graph = nx.disjoint_union_all(schools)
pupils = pd.DataFrame(index=list(graph))

# Multiplying by `friends` takes the mean over each pupil's friends.
adjacency = nx.to_scipy_sparse_array(graph, nodelist=pupils.index)
friends = adjacency / adjacency.sum(axis=1)[:, None]

# Grades settle where each is in balance with the friends' grades. Friends also share some luck,
# which least squares mistakes for a peer effect.
study, luck = rng.standard_normal((2, len(pupils)))
own = 1 + study + 0.5 * (friends @ study) + 0.7 * (luck + friends @ luck)
grades = own
for _ in range(50):
    grades = own + PEER_EFFECT * (friends @ grades)

pupils["grade"], pupils["study"] = grades, study
pupils["friends_grade"] = friends @ grades
pupils["friends_study"] = friends @ study
pupils["two_steps"] = friends @ pupils.friends_study
pupils["three_steps"] = friends @ pupils.two_steps

# Pupils who are close in the graph share luck, so the errors allow for dependence along it.
controls = "grade ~ study + friends_study"
naive = nr.fit_mpd(f"{controls} + friends_grade", pupils, dependence=graph)
formula = f"{controls} + [friends_grade ~ two_steps + three_steps]"
fit = nr.fit_mpd(formula, pupils, dependence=graph)

print(fit.summary(), "\n")
print(f"True peer effect: {PEER_EFFECT}")
print(f"Least squares:    {naive.params['friends_grade']:.3f}")
print(f"With instruments: {fit.params['friends_grade']:.3f}")
print(nr.weak_instrument_interval(formula, pupils, dependence=graph))
