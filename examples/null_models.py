"""Which patterns in three classic social networks are more than their nodes' activity explains?"""

import networkx as nx

import netrecover as nr


def factions():
    """Zachary's karate club (1977): do friendships stay within the two later factions?"""
    null = nr.fit_ensemble(nx.karate_club_graph(), preserve="degree")
    print(null.summary(), end="\n\n")

    def share_within_factions(graph):
        club = graph.nodes(data="club")
        return sum(club[u] == club[v] for u, v in graph.edges) / graph.number_of_edges()

    # The hubs alone account for the triangles, but not for the split.
    tests = [null.test(statistic, seed=0) for statistic in (nx.transitivity, share_within_factions)]
    for test in tests:
        print(f"{test.name}: {test.observed:.3f} against {test.mean:.3f}, p = {test.pvalue:.3f}")
    return tests


def close_pairs():
    """Les Miserables (Knuth 1993): who meets more often than their parts in the novel explain?"""
    graph = nx.les_miserables_graph()
    fits = {preserve: nr.fit_ensemble(graph, preserve) for preserve in ("strength", "both")}
    # Strengths alone spread the meetings over too many pairs, so many real ones look unusual.
    for preserve, null in fits.items():
        edges = null.edge_pvalues(alpha=0.05)
        print(f"\npreserve={preserve!r}: AIC {null.aic:.0f}, {null.expected_edges():.0f} edges")
        print(edges.head(3).to_string(index=False))
        print(f"{edges['significant'].sum()} of the {len(edges)} pairs who meet stand out.")
    return fits


def circles():
    """Southern women (Davis, Gardner and Gardner 1941): who shares more events than by chance?"""
    pairs = nr.fit_ensemble(nx.davis_southern_women_graph()).projection_pvalues()
    print(f"\n{pairs.head(3).to_string(index=False)}")
    print(f"{pairs['significant'].sum()} of the {len(pairs)} pairs who met stand out.")
    return pairs


if __name__ == "__main__":
    factions()
    close_pairs()
    circles()
