"""The exam's rules, followed step by step. It is written from the prompt, not from the C++."""

import itertools
import math


def elements(tensor, ranges):
    def distinct(index):
        terms = [[stride * at for at in ranges[axis]] for axis, stride in index.items()]
        return len({sum(point) for point in itertools.product(*terms)})

    return math.prod(distinct(index) for index in tensor["indices"])


def cost(problem):
    sizes, tiles, order = problem["sizes"], problem["tiles"], problem["order"]
    loops = [
        [range(at, min(at + tiles[a], sizes[a])) for at in range(0, sizes[a], tiles[a])]
        for a in order
    ]
    traffic = need = 0
    for tensor in problem["tensors"]:
        held, seen, largest = None, set(), 0
        for step in itertools.product(*loops):
            ranges = dict(zip(order, step, strict=True))
            tile = tuple(ranges[axis] for index in tensor["indices"] for axis in index)
            if tile != held:
                count = elements(tensor, ranges)
                traffic += count * (2 if tensor["is_output"] and tile in seen else 1)
                held, largest = tile, max(largest, count)
                seen.add(tile)
        need += largest
    return {"traffic_bytes": 4 * traffic, "buffer_bytes": 4 * need}
