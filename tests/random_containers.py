"""Seeded random loops over lists, dicts, queues and linked objects. `random_state.py` judges them.

python tests/random_containers.py FIRST COUNT [NATIVE_EVERY]
python tests/random_containers.py show SEED
"""

import random
import sys

PRELUDE = """
import bisect, collections, heapq, math, time
import numpy as np

class Base:
    gain = 0.7

    def __init__(self, level, link=None):
        self.level, self.link, self.count, self.name = level, link, 0, "new"
        self.row = np.array([level, 0.5])

    def energy(self, by):
        return self.gain * math.sin(self.level * by)

class Other(Base):
    def energy(self, by):
        self.count += 1
        return math.cos(self.level + by)

def total_of(node, depth):
    if node is None or depth > 3:
        return 0.25
    return node.level * total_of(node.link, depth + 1) + math.sin(total_of(node.link, depth + 2))

def spread(nodes, k, amount):
    if k < len(nodes):
        for _ in range(2 if k < 2 else 1):
            spread(nodes, k + 2, 0.5 * amount)
        nodes[k].level += 0.1 * amount

def world(draw, count):
    nodes = [(Other if k % 3 == 1 else Base)(draw()) for k in range(count)]
    for k, node in enumerate(nodes):
        node.link, node.name = (nodes[(2 * k + 1) % count] if k % 4 else None), f"n{k % 3}"
    grid = [[draw() for _ in range(2 + k % 2)] for k in range(count)]
    rows = [{"a": draw(), "k": k} for k in range(count)]
    return [nodes, grid, {f"n{k}": draw() for k in range(2)}, rows, collections.deque([draw()], 3), Base(draw())]
"""
NAMES = ["nodes", "grid", "table", "rows", "queue", "boss"]
MADE_INSIDE = {
    "nodes": "[Base(x[j % 3] * j) if j % 2 else Other(s) for j in range(len(nodes))]",
    "grid": "[[0] * 2 for _ in range(len(grid))]",
    "table": "collections.defaultdict(float)",
    "rows": "[{'a': s * j, 'k': j} for j in range(len(rows))]",
    "queue": "collections.deque([0.0, s])",
    "boss": "Base(s, nodes[0])",
}
SECOND_NAMES = [
    "nodes[-1] = nodes[0]",
    "grid[1] = grid[0]",
    "boss = nodes[1]",
    "boss.link = nodes[2]",
    "nodes[0].link = boss",
    "nodes[1].row = nodes[2].row",
    "boss.row = nodes[0].row",
    "nodes[2].row = x[:2]",
    "rows[2] = rows[0]",
    "nodes[3].level = 2",
    "nodes[2].gain = 0.1",
    "rows[1]['b'] = 1.5",
    "grid[2][0] = np.float64(0.3)",
    "del nodes[1].name",
    "table.clear()",
]
NODES = [
    "nodes[{k} % len(nodes)]",
    "nodes[0]",
    "nodes[-1]",
    "boss",
    "(here or boss)",
    "nodes[(2 * {k} + 1) % len(nodes)]",
]
NUMBERS = [
    "x[{k} % 3]", "s", "p", "{node}.level", "{node}.energy(p)", "{node}.row[{k} % 2]", "np.sum({node}.row * x[:2])",
    "grid[{k} % len(grid)][-1]", "sum(grid[{k} % len(grid)])", "np.mean(grid[-1])", "max(grid[0])",
    "table.get({node}.name, 0.3)", "table.get(({k}, 1), p)", "sum(table.values())", "rows[{k} % len(rows)]['a']",
    "rows[-1].get('b', 0.2)", "queue[0]", "queue[-1] * len(queue)", "(0.1 if last is None else last)",
    "total_of({node}, 0)", "(heap[0][0] if heap else 0.4)", "{node}.count", "min(nodes, key=lambda n: n.level).level",
    "sum(n.level for n in nodes if n.link is not {node})", "bisect.bisect(ordered, p)", "sorted(grid[0])[0]",
]  # fmt: skip
TESTS = [
    "{k} % 3 == 1", "{number} > 0.1234", "{node} is {node}", "{node}.link", "isinstance({node}, Other)",
    "{node}.name == 'n1'", "{node}.name in table", "here is None", "{node} in nodes[1:]", "len(queue) > 1",
]  # fmt: skip
STATEMENTS = [
    "p = {new}", "total += {number} * {number}", "total += {number} * {number}", "{node}.level = {new}",
    "{node}.count += 1", "{node}.link = {node}", "{node}.link = None", "{node}.link = Other({new}, {node})",
    "{node}.row += 0.1 * {new}", "{node}.row[0] = {new}", "{node}.row = np.sin({node}.row + p)",
    "{node}.row = {node}.row",
    "{node}.name = 'n1'", "{node}.extra = {new}", "here = {node}.link", "here = {node}", "nodes.append(Base({new}))",
    "nodes[{k} % len(nodes)] = {node}", "nodes.reverse()", "nodes.insert(1, nodes.pop())", "spread(nodes, 0, {new})",
    "grid[{k} % len(grid)][0] = {new}", "grid[-1].append({new})", "grid.append([{new}, 1])", "grid[0] = grid[-1]",
    "grid[1] = grid[0][:2] + [p]", "grid[0], grid[1] = grid[1], grid[0]", "table[{node}.name] = {new}",
    "table[{k}, 1] = {new}", "total += table.pop('n1', 0.5)", "total += table['n0']",
    "rows[{k} % len(rows)]['a'] = {new}",
    "rows.append({{'a': {new}, 'k': {k}}})", "rows[0]['b'] = {new}", "queue.append({new})", "queue.appendleft({new})",
    "queue.append(np.sin(queue.popleft()))", "last = {new}", "last = None", "heapq.heappush(heap, ({new}, {k}))",
    "total += heapq.heappop(heap)[0] if heap else 0.0", "bisect.insort(ordered, {new})", "total += grid[{k}][0]",
    "nodes.sort(key=lambda n: n.count)",
]  # fmt: skip


class Writer:
    features = ()

    def __init__(self, seed):
        self.seed = seed

    def _filled(self, template, counter):
        while "{" in template.replace("{{", "").replace("}}", ""):
            choices = {"node": NODES, "number": NUMBERS, "new": ["np.sin({number} + {number})", "math.tanh({number})"]}
            name = next(name for name in ("k", *choices) if f"{{{name}}}" in template)
            template = template.replace(f"{{{name}}}", counter if name == "k" else self.draw.choice(choices[name]), 1)
        return template.replace("{{", "{").replace("}}", "}")

    def _block(self, counter, depth):
        lines = []
        for _ in range(self.draw.randint(1, 3 if depth else 5)):
            kind, inner = self.draw.random() if depth < 2 else 1, f"k{depth}"
            if kind < 0.2:
                lines += [self._filled(f"if {self.draw.choice(TESTS)}:", counter), *self._block(counter, depth + 1)]
                lines += ["else:", *self._block(counter, depth + 1)] if kind < 0.08 else []
            elif kind < 0.28:
                lines += [f"for {inner}, here in enumerate(nodes[:3]):", *self._block(inner, depth + 1)]
            elif kind < 0.33:
                lines += ["for here in nodes:", "    here.level = np.sin(here.level + p)"]
            else:
                lines.append(self._filled(self.draw.choice(STATEMENTS), counter))
        return [f"    {line}" for line in lines]

    def _world(self, name):
        changes = self.draw.sample(SECOND_NAMES, self.draw.choice([0, 0, 1, 2]))
        lines = [f"{', '.join(NAMES)} = world(draw, {self.draw.choice([4, 9, 10])})", *changes]
        return [f"def {name}(x, s, draw):", *(f"    {line}" for line in lines), f"    return {', '.join(NAMES)}"]

    def text(self):
        self.draw = draw = random.Random(f"containers {self.seed}")
        body = [f"{name} = {made}" for name, made in MADE_INSIDE.items() if draw.random() < 0.3]
        body += ["total, p, here, last, heap, ordered = 0.0, s, None, None, [], []"]
        body += ["time.sleep(0)"] * (draw.random() < 0.15)  # so that only the loop can be a transaction
        body += ["for k in range(2 * len(x)):", *self._block("k", 0)]
        body += ["time.sleep(0)"] * (draw.random() < 0.15)
        body += [self._filled("return total + p * {number} + {number} + sum(ordered)", "1")]
        program = [f"def program(x, s, {', '.join(NAMES)}):", *(f"    {line}" for line in body)]
        return "\n".join([PRELUDE, *program, *self._world("first_world"), *self._world("second_world"), ""])


if __name__ == "__main__":
    from random_state import command

    sys.exit(command(Writer))
