"""Writes small programs that work on state from outside, each with two worlds to run in.

A program draws a few features and a few places, so that its statements meet each other and the worlds' aliases.
"""

import random
import re

IMPORTS = "import contextlib, copy, io, math, operator, types\nimport numpy as np"
DEFINITIONS = """
class Base:
    __slots__ = ()
    gain = 0.7

    def stir(self, by):
        self.level = np.sin(self.level + by)
        return self.level

    @property
    def double(self):
        return 2.0 * self.level

    @double.setter
    def double(self, value):
        self.level = 0.5 * value


class Body(Base):
    pass


class Slotted(Base):
    __slots__ = ("level", "count", "row", "inner", "extra")


def body(kind, draw, inner=None):
    made = kind()
    made.level, made.count, made.row, made.inner = draw(), 0, draw(size=3), inner
    return made


class Stop(Exception):
    pass


def transfer(source, target, share):
    source.level -= 0.3 * np.sin(share)
    target.level += 0.5 * np.cos(source.level)


def checked(target, value):
    target.level = np.cos(value)
    if value < 0.123:
        raise Stop("too low", value)
    target.count += 1
    return value


def descend(target, depth):
    if depth:
        target.level = np.sin(target.level) + 0.2
        descend(target, depth - 1)


def halve(target):
    target.level *= 0.5


def shift(target):
    target.row[0] += target.level


HOOKS = [halve, shift]


def new_tally():
    kept = 0.0

    def tally(by):
        nonlocal kept
        kept = np.sin(kept) + by
        return kept

    return tally


tally = new_tally()


tick = eval("lambda clock: vars(clock).update(now=(clock.now + 0.31 * clock.ticks) % 1, ticks=clock.ticks + 1)", {})


class Raised:
    def __init__(self, target, swallows):
        self.target, self.swallows = target, swallows

    def __enter__(self):
        self.target.level += 0.25
        return self.target

    def __exit__(self, kind, error, traceback):
        self.target.level *= 0.5
        LOG.append(kind and kind.__name__)
        return self.swallows


@contextlib.contextmanager
def lowered(target, by):
    kept = target.level
    target.level = kept - by
    try:
        yield target
    finally:
        target.level = kept + 0.1 * target.level


def memo(t):
    if t not in MEMO:
        MEMO[t] = np.sin(2 * t)
    return MEMO[t]


def by_text(t):
    key = repr(float(t))
    found = MEMO.get(key)
    if found is None:
        found = MEMO[key] = np.cos(2 * t)
    return found


def or_compute(t):
    try:
        return MEMO["exp", t]
    except KeyError:
        MEMO["exp", t] = np.exp(0.3 * t)
        return MEMO["exp", t]


def latest(t):
    if t != LAST.number:
        LAST.number, LAST.answer = t, np.sin(3 * t)
    return LAST.answer


def is_current(v):
    return LAST.point is not None and np.array_equal(v, LAST.point)


def energy(v):
    if not is_current(v):
        LAST.point, LAST.energy = v.copy(), np.sum(np.cos(v))
    return LAST.energy
""".strip().split("\n\n\n")

# What a world holds, where its program names it. Each name that is not an argument is a global.
SETTINGS = {
    "bodies": "bodies = [body(KIND, draw), body(KIND, draw)]",
    "items": "items = [draw(), draw()]",
    "table": "table = {'u': draw(), 'v': draw(size=3)}",
    "SHARED": "SHARED = body(KIND, draw)",
    "LEVEL": "LEVEL = draw()",
    "ROW": "ROW = draw(size=3)",
    "ITEMS": "ITEMS = [draw()]",
    "TABLE": "TABLE = {'u': draw(), 'w': draw()}",
    "CLOCK": "CLOCK = types.SimpleNamespace(now=draw(), ticks=0)",
    "LOG": "LOG = []",
    "STREAM": "STREAM = io.StringIO()",
    "MEMO": "MEMO = {}",
    "LAST": "LAST = types.SimpleNamespace(number=None, point=None)",
}
OWNERS = ("b", "b", "a.inner", "SHARED", "bodies[0]", "bodies[-1]")
FEATURES = ("arrays", "lists", "dicts", "scopes", "attributes", "links", "opaque", "logs", "caches", "try", "with")
WEIGHTS = (4, 2, 2, 2, 1, 1, 2, 2, 2, 5, 2)
CAUGHT = ("Exception", "(ValueError, ArithmeticError, LookupError)", "ValueError")


def indented(lines):
    return [f"    {line}" for line in lines]


def mentions(text, name):
    return re.search(rf"\b{name}\b", text) is not None


def definitions_for(text):
    """A definition uses only those before it."""
    needed = []
    for definition in reversed(DEFINITIONS):
        name = re.search(r"^(?:def |class )?(\w+)", definition, re.MULTILINE)[1]
        if mentions("\n".join([text, *needed]), name):
            needed.insert(0, definition)
    return needed


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.features = set(self.random.choices(FEATURES, WEIGHTS, k=self.random.randint(1, 3)))
        self.owners = ["a", self.pick(*OWNERS)]
        self.arrays = [f"{owner}.row" for owner in self.owners] + [self.pick("ROW", "table['v']", "x", "x")]
        self.has_second_name = "arrays" in self.features and self.chance(0.4)
        self.counters, self.raised, self.serial, self.guards = [], [], 0, 0

    def pick(self, *options):
        choice = self.random.choice(options)
        return choice() if callable(choice) else choice

    def chance(self, probability):
        return self.random.random() < probability

    def of_features(self, **options):
        return [option for feature in sorted(self.features) for option in options.get(feature, ())]

    def owner(self):
        return self.pick(*self.owners, *["o"] * ("links" in self.features))

    def index(self):
        return self.pick("0", "1", "-1", *(f"{i} % 3" for i in self.counters))

    def place(self):
        """A float outside, which can be read and assigned."""
        fields = [f"{self.owner()}.level", f"{self.owner()}.{self.pick('level', 'level', 'double')}"]
        others = self.of_features(
            arrays=[f"{self.pick(*self.arrays)}[{self.index()}]"] * 2,
            lists=["items[-1]", self.pick("items[0]", "ITEMS[-1]")],
            dicts=["table['u']", self.pick("table['u']", "TABLE['u']")],
            scopes=["LEVEL", "cell", "Base.gain"],
        )
        return self.pick(*fields, *others)

    def cached(self):
        """Equal keys have equal slopes, so a hit within one call has one right derivative."""
        key = self.pick("s", "s", "0.5 * s", "0.25", *(f"s + {i} % 2" for i in self.counters))
        return self.pick(*(f"{cache}({key})" for cache in ("memo", "by_text", "or_compute", "latest")), "energy(x)")

    def atom(self):
        others = self.of_features(
            arrays=[f"np.sum({self.pick(*self.arrays)} * x)"],
            lists=[self.pick("0.1 * len(items)", "sum(items)")],
            dicts=["table.get('w', 0.4)"],
            scopes=[f"{self.owner()}.gain"],
            attributes=[f"getattr({self.owner()}, 'extra', 0.4)"],
            opaque=[self.pick("CLOCK.now", f"operator.attrgetter('level')({self.owner()})")],
            caches=[self.cached] * 3,
        )
        return self.pick("p", "q", "s", f"x[{self.index()}]", *[self.place] * 4, *others)

    def scalar(self):
        first, second, varied = self.atom(), self.atom(), self.pick("s", "p", f"x[{self.index()}]")
        return self.pick(
            first, f"{varied} * math.cos({first})", f"np.sin({first} + {varied})", f"math.tanh({first} * {second})"
        )

    def test(self):
        options = [f"{self.atom()} {self.pick('<', '>')} {self.pick('0.123', '-0.377')}"] * 3
        options += [f"{i} {self.pick('==', '!=')} 1" for i in self.counters] * 2
        others = self.of_features(
            links=[f"{self.owner()} is {self.owners[1]}"],
            lists=["len(items) > 2"],
            dicts=["'w' in table"],
            attributes=[f"hasattr({self.owner()}, 'extra')"],
        )
        return self.pick(*options, *others)

    def store(self):
        return f"{self.place()} {self.pick('', '', '+', '-')}= {self.scalar()}"

    def simple(self):
        s, owner, other, name = self.scalar(), self.owner(), self.owner(), self.pick("p", "q")
        array, source = self.pick(*self.arrays), self.pick(*self.arrays)
        field = self.pick(*self.arrays[:2])
        held = "x * p" if self.has_second_name and source == "x" else source  # x then has just the worlds' names
        calls = [f"{name} = {owner}.stir({s})", f"transfer({owner}, {other}, {s})", f"{owner}.count += 1"]
        others = self.of_features(
            arrays=[
                self.pick(f"{array} *= np.cos({s})", f"{array} += np.sin({source})", f"{array}[1:] = {source}[:2] * p"),
                self.pick(f"{field} = {held}", f"{field} = np.sin({source} + {s})"),
                self.pick(self.store, f"q = {array}[0]\n{array}[0] = 0.5\ntotal += {source}[0] * s\n{array}[0] = q"),
            ],
            lists=[f"items.append({s})", self.pick(f"ITEMS.append({s})", "if len(items) > 1:\n    q = items.pop()")],
            dicts=[f"table['w'] = {s}", self.pick("q = table.pop('w', q)", f"table[{self.index()}] = {s}")],
            scopes=[f"{name} = tally({s})", self.store],
            attributes=[f"{owner}.extra = {s}"] * 2 + [f"if hasattr({owner}, 'extra'):\n    del {owner}.extra"],
            links=[f"o = {other}", self.pick(f"a.inner = {other}", f"o = copy.copy({other})", "bodies.reverse()")],
            opaque=[
                self.pick("tick(CLOCK)", f"CLOCK.ticks += 2\ntick(CLOCK)\n{name} *= CLOCK.now"),
                self.pick(f"HOOKS[{owner}.count % 2]({other})", f"descend({owner}, 2)"),
                self.pick(f"setattr({owner}, 'level', {s})", f"{array}.fill(0.2)", f"np.copyto({array}, x * p)"),
                self.pick("items.reverse()", f"table.update(u={s})", f"q = copy.copy({owner}).level"),
            ],
            logs=[
                self.pick(f"LOG.append({s})", f"LOG.append(({owner}.count, {self.place()}))"),
                f"print({self.pick('0', *self.counters)}, format({self.atom()}, '.3f'), file=STREAM)",
            ],
            caches=[f"total += {self.cached()}"] * 2,
        )
        plain = [self.store, self.store, f"{name} {self.pick('', '+')}= {s}", lambda: self.pick(*calls)]
        return self.pick(*plain, *others).split("\n")

    def risky(self):
        """Raises for some values. Unused code may be dropped, so outside a `try` the result goes to the total."""
        i, owner = self.pick(*self.counters or [f"{self.owner()}.count"]), self.owner()
        target = self.pick("total +=", "q =", f"{self.place()} +=") if self.guards else "total +="
        kind, text = self.pick(
            ("ValueError", f"{target} math.sqrt({self.atom()} + 0.123)"),
            ("ValueError", f"{target} math.log({self.atom()} + 0.377)"),
            ("ValueError", f"if {self.test()}:\n    raise ValueError('out of range')"),
            ("ZeroDivisionError", f"{target} math.sin({self.atom()}) / ({i} % 2)"),
            ("IndexError", f"{target} {self.pick('x', 'items', f'{owner}.row')}[2 * {i} + 1]"),
            ("KeyError", f"{target} {self.pick('table', 'TABLE')}['uw'[{i} % 2]]"),
            ("Stop", f"{target} checked({owner}, {self.atom()})"),
            *self.of_features(attributes=[("AttributeError", f"{target} {owner}.extra")] * 3),
            *self.of_features(attributes=[("AttributeError", f"del {owner}.extra")]),
        )
        self.raised.append(kind)
        return text.split("\n")

    def leaving(self):
        exits = ["return total + p * q", *["break", "continue"] * 2 * bool(self.counters)]
        return [f"if {self.test()}:", f"    {self.pick(*exits)}"]

    def block(self, depth, most=2):
        return [line for _ in range(self.random.randint(1, most)) for line in self.statement(depth)]

    def loop(self, body):
        self.serial += 1
        i = f"i{self.serial}"
        head = self.pick(
            *[[f"for {i} in range({self.pick('3', '4', 'len(x)')}):"]] * 3,
            [f"{i} = -1", f"while {i} < 2:", f"    {i} += 1"],
            *self.of_features(links=[[f"for {i}, o in enumerate(bodies):"]] * 3),
        )
        self.counters.append(i)
        lines = body()
        self.counters.pop()
        return [*head, *indented(lines)]

    def failing(self):
        """Something is assigned before the failure, and something after it."""
        before, after = (self.pick(self.simple, [f"q = {self.scalar()}"]) for _ in range(2))
        return [*before, *self.risky(), *self.pick(after, after, [], self.leaving)]

    def guarded(self):
        self.guards += 1
        lines = self.loop(self.failing) if self.chance(0.15 if self.counters else 0.6) else self.failing()
        self.guards -= 1
        return indented(lines)

    def attempt(self):
        lines = ["try:", *self.guarded()]
        caught = self.pick(*[self.raised[-1]] * 6, *CAUGHT)
        reading = "total += error.args[1] * q" if caught == "Stop" else "LOG.append(str(error)[:7])"
        handler = self.pick(self.simple, ["total += np.sin(q)"], [f"p = q * {self.place()}"], [reading])
        ending = self.pick(*[[]] * 6, ["raise"], *[["break"], ["continue"]] * bool(self.counters))
        clauses = [f"except {caught}{' as error' * (handler == [reading])}:", *indented(handler + ending)]
        clauses += ["else:", *indented(self.simple())] if self.chance(0.2) else []
        cleanup = ["finally:", *indented(self.simple())]
        return lines + self.pick(*[clauses] * 6, clauses + cleanup, clauses + cleanup, cleanup)

    def managed(self):
        lines = self.guarded() if self.chance(0.6) else indented(self.block(1))
        manager = self.pick(
            f"Raised({self.owner()}, {self.chance(0.7)})",
            f"Raised({self.owner()}, True){' as o' * ('links' in self.features)}",
            f"lowered({self.owner()}, {self.atom()})",
            f"contextlib.suppress({self.pick('Exception', *self.raised[-1:])})",
        )
        return [f"with {manager}:", *lines]

    def branch(self):
        otherwise = ["else:", *indented(self.simple())] if self.chance(0.4) else []
        return [f"if {self.test()}:", *indented(self.block(0)), *otherwise]

    def statement(self, depth):
        if not depth:
            return self.simple()
        options = [*[self.simple] * 6, self.branch, self.branch, *[self.leaving] * (1 + bool(self.counters))]
        return self.pick(*options, *[lambda: self.loop(lambda: self.block(0))] * (len(self.counters) < 2))

    def body(self):
        """One main statement, most often in a loop, with little around it."""
        mains = self.of_features(**{"try": [self.attempt], "with": [self.managed]})

        def main():
            if mains:
                return [*self.pick([], self.simple), *self.pick(*mains)]
            return [*self.block(1), *self.simple(), *(self.risky() if self.chance(0.08) else [])]

        before = self.pick([], self.simple)
        middle = self.loop(main) if self.chance(0.5 if mains else 0.75) else main()
        ending = f"return total + p * np.cos(q) + np.sin({self.place()}) + {self.owners[1]}.level * {self.atom()}"
        start = ["total, p, q = 0.0, s, x[1]", *["o = a"] * ("links" in self.features)]
        return [*start, *before, *middle, *self.pick([], [], self.simple), ending]

    def aliases(self):
        """Each line is drawn alone, so a program's two worlds differ in a few."""
        first, second, third = self.arrays
        outside = [first, second, *[third] * (third != "x")]
        lines = [
            (0.4, f"{self.owners[1]} = a"),
            (0.3 * ("links" in self.features), self.pick("bodies[1] = bodies[0]", "bodies[0] = a", "a.inner = a")),
            (0.3, f"{second} = {first}{self.pick('', '', '[::-1]')}"),
            (0.3 * (third != "x"), f"{third} = {self.pick(first, second)}"),
            (0.4 * ("lists" in self.features), "ITEMS = items"),
            (0.4 * ("dicts" in self.features), "TABLE = table"),
            (0.5 * ("attributes" in self.features), f"{self.pick(*self.owners)}.extra = draw()"),
            (0.1, f"{self.pick(*self.owners)}.level = s"),
            (0.7 * self.has_second_name, f"{self.pick(*outside)} = x{self.pick('', '', '[::-1]')}"),
        ]
        return [line for probability, line in lines if self.chance(probability)]

    def text(self):
        """Defines `program(x, s, *arguments)`, and two functions that reset the globals and return the arguments."""
        body, aliases = self.body(), [self.aliases(), self.aliases()]
        aliases[1] = self.aliases() if aliases[0] == aliases[1] else aliases[1]
        kinds = [self.pick("Body", "Body", "Slotted")] * 2
        kinds[1] = self.pick("Body", "Slotted") if self.chance(0.1) else kinds[1]
        used = "\n".join([*body, *aliases[0], *aliases[1]])
        used = "\n".join([used, *definitions_for(used)])
        names = [name for name in SETTINGS if mentions(used, name)]
        arguments = ", ".join(["a", "b", *filter(str.islower, names)])
        scopes = [f"global {name}" for name in ("LEVEL", "ROW") if name in names]
        scopes += ["nonlocal cell"] * mentions(used, "cell")
        program = [f"def program(x, s, {arguments}):", *indented(scopes + body)]
        resets = ["Base.gain = draw()"] + ["tally.__closure__[0].cell_contents = draw()"] * mentions(used, "tally")
        if mentions(used, "cell"):
            enclosed = indented(["cell = 0.0", *program, "return program"])
            program = ["def enclose():", *enclosed, "program = enclose()"]
            resets.append("program.__closure__[0].cell_contents = draw()")
        parts = ["\n".join(program)]
        for world, kind, lines in zip(("first_world", "second_world"), kinds, aliases):
            settings = [f"global {name}" for name in names if name.isupper()]
            settings += ["a, b = body(KIND, draw, body(KIND, draw)), body(KIND, draw)", *map(SETTINGS.get, names)]
            statements = indented([*settings, *resets, *lines, f"return {arguments}"])
            parts.append("\n".join([f"def {world}(x, s, draw):", *statements]).replace("KIND", kind))
        return "\n\n".join([IMPORTS, *definitions_for("\n".join(parts)), *parts]) + "\n"
