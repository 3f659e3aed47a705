"""The minimum cut of a flow network, by Dinic's algorithm."""

SOURCE, SINK = 0, 1
# What is left of a capacity after rounding errors.
_NOTHING = 1e-9


class Network:
    """An edge's capacity is the price of having its tail on the source's side and its head not."""

    def __init__(self) -> None:
        self._leaving: list[list[int]] = [[], []]
        # Edges come in pairs: `edge ^ 1` is the reverse of `edge`.
        self._heads: list[int] = []
        self._room: list[float] = []

    def vertex(self) -> int:
        self._leaving.append([])
        return len(self._leaving) - 1

    def edge(self, tail: int, head: int, capacity: float) -> None:
        self._leaving[tail].append(len(self._heads))
        self._leaving[head].append(len(self._heads) + 1)
        self._heads += head, tail
        self._room += capacity, 0.0

    def sink_side(self) -> list[bool]:
        """For each vertex. One that could be on either side is on the source's."""
        while (distances := self._distances_to_sink())[SOURCE] >= 0:
            self._saturate(distances)
        return [distance >= 0 for distance in distances]

    def _distances_to_sink(self) -> list[int]:
        heads, room = self._heads, self._room
        distances = [-1] * len(self._leaving)
        distances[SINK], queue = 0, [SINK]
        for vertex in queue:
            for edge in self._leaving[vertex]:
                if distances[heads[edge]] < 0 and room[edge ^ 1] > _NOTHING:
                    distances[heads[edge]] = distances[vertex] + 1
                    if heads[edge] != SOURCE:
                        queue.append(heads[edge])
        return distances

    def _saturate(self, distances: list[int]) -> None:
        """Fill the shortest way from each of the source's neighbours, near or far."""
        heads, room = self._heads, self._room
        untried = [edges.copy() for edges in self._leaving]
        distances[SOURCE] = -1
        path: list[int] = []
        vertex = SOURCE
        while True:
            if vertex == SINK:
                flow = min([room[edge] for edge in path])
                for edge in path:
                    room[edge] -= flow
                    room[edge ^ 1] += flow
                del path[next(n for n, edge in enumerate(path) if room[edge] <= _NOTHING) :]
            elif edges := untried[vertex]:
                distance = distances[heads[edges[-1]]]
                nearer = distance >= 0 and (vertex == SOURCE or distance == distances[vertex] - 1)
                if not (nearer and room[edges[-1]] > _NOTHING):
                    edges.pop()
                    continue
                path.append(edges[-1])
            elif vertex == SOURCE:
                return
            else:
                distances[vertex] = -1
                path.pop()
            vertex = heads[path[-1]] if path else SOURCE
