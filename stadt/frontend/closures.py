"""Lowers nested functions, generator expressions and classes to real closures over real cells."""

from __future__ import annotations
import __future__

import copy
from collections.abc import Callable
from types import CodeType

import gast

from stadt.frontend import scopes, syntax
from stadt.frontend.frame import Frame
from stadt.frontend.source import is_same_code, nested_codes
from stadt.frontend.syntax import Node
from stadt.ir.nodes import NONE, Value, constant
from stadt.runtime import language

Evaluate = Callable[[Frame, Node], Value]
_MEMBERS = "<members>"

# By the identity of each code object made here: that code, and its syntax.
definitions: dict[int, tuple[CodeType, Node]] = {}


def _register(code: CodeType, node: Node) -> None:
    """Also the functions inside it, which it makes from its own constants when it runs untouched."""
    definitions[id(code)] = code, node
    inner = [part for part in gast.walk(node) if isinstance(part, scopes.FUNCTIONS) and part is not node]
    for made in nested_codes(code):
        candidates = [part for part in inner if _heading(part) == (made.co_name, made.co_firstlineno)]
        if len(candidates) > 1:
            candidates = [
                part for part in candidates if is_same_code(syntax.compile_nested(part, made.co_freevars, code), made)
            ]
        if candidates:
            definitions[id(made)] = made, candidates[0]


def _heading(node: Node) -> tuple[str, int]:
    first = (*getattr(node, "decorator_list", ()), node)[0]
    return getattr(node, "name", "<lambda>"), first.lineno


def annotations_of(frame: Frame, node: Node, evaluate: Evaluate) -> list[Value]:
    """Each annotated name of a function, followed by its annotation."""
    written = {part.id: part.annotation for part in syntax.parameter_nodes(node)} | {"return": node.returns}
    as_text = frame.code.co_flags & __future__.annotations.compiler_flag
    return [
        part
        for name, annotation in written.items()
        if annotation
        for part in (constant(name), constant(gast.unparse(annotation)) if as_text else evaluate(frame, annotation))
    ]


def function_value(frame: Frame, node: Node, evaluate: Evaluate) -> Value:
    defaults = frame.safe(language.make_tuple, *[evaluate(frame, default) for default in node.args.defaults])
    keyword_defaults = [
        part
        for parameter, default in zip(node.args.kwonlyargs, node.args.kw_defaults)
        if default is not None
        for part in (constant(parameter.id), evaluate(frame, default))
    ]
    cells = frame.cells | {name: frame.cells[alias] for name, alias in frame.aliases.items() if alias in frame.cells}
    code = syntax.compile_nested(node, cells.keys(), frame.code)
    _register(code, node)
    return frame.safe(
        language.make_function,
        constant(code),
        frame.namespace,
        defaults,
        frame.safe(language.make_dict, *keyword_defaults) if keyword_defaults else NONE,
        *(cells[name] for name in code.co_freevars),
    )


def generator_value(frame: Frame, node: Node, evaluate: Evaluate) -> Value:
    """A generator expression, as a call of the generator function that it abbreviates."""
    body = syntax.template("yield item", node, item=node.elt)
    for clause in reversed(node.generators):
        for condition in reversed(clause.ifs):
            body = syntax.template("if condition: body", node, condition=condition, body=body)
        items = "<items>" if clause is node.generators[0] else clause.iter
        body = syntax.template("for target in items: body", node, target=clause.target, items=items, body=body)
    if leaked := scopes.assigned([node]):
        body.insert(0, gast.Nonlocal(leaked))
    function = function_value(frame, syntax.function_node("<genexpr>", ["<items>"], body, node), evaluate)
    return frame.call(function, frame.call(iter, evaluate(frame, node.generators[0].iter)))


class _MemberNames(gast.NodeTransformer):  # type: ignore[misc]
    """Turns a class body's variables into dictionary entries, which its methods cannot see."""

    def __init__(self) -> None:
        self.defined: set[str] = set()

    def entry(self, member: str, context: Node) -> Node:
        if isinstance(context, gast.Store):
            self.defined.add(member)
        return gast.Subscript(syntax.name(_MEMBERS), gast.Constant(member, None), context)

    def visit_Name(self, node: Node) -> Node:
        is_member = node.id in self.defined or isinstance(node.ctx, gast.Store)
        return gast.copy_location(self.entry(node.id, node.ctx), node) if is_member else node

    def visit_Assign(self, node: Node) -> Node:
        node.value = self.visit(node.value)
        node.targets = [self.visit(target) for target in node.targets]
        return node

    def visit_AnnAssign(self, node: Node) -> list[Node]:
        text = "members.setdefault('__annotations__', {})[key] = annotation"
        key, annotation = (gast.Constant(node.target.id, None), gast.Constant(gast.unparse(node.annotation), None))
        value = [self.visit(gast.copy_location(syntax.assign(node.target, node.value), node))] if node.value else []
        return [*syntax.template(text, node, members=_MEMBERS, key=key, annotation=annotation), *value]

    def visit_FunctionDef(self, node: Node) -> list[Node]:
        node.decorator_list = [self.visit(decorator) for decorator in node.decorator_list]
        node.args.defaults = [self.visit(default) for default in node.args.defaults]
        member, node.name = node.name, f"<{node.name}>"
        return [node, gast.copy_location(syntax.assign(self.entry(member, gast.Store()), syntax.name(node.name)), node)]

    def visit_Lambda(self, node: Node) -> Node:
        return node

    def visit_ListComp(self, node: Node) -> Node:
        node.generators[0].iter = self.visit(node.generators[0].iter)
        return node

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp


def class_value(frame: Frame, node: Node, evaluate: Evaluate) -> Value:
    simple = (gast.Assign, gast.AnnAssign, gast.FunctionDef, gast.Expr, gast.Pass)
    if not all(isinstance(statement, simple) for statement in node.body):
        return frame.refuse("this class body holds more than assignments and methods", "Define the class outside.")
    text = (
        "members = {'__module__': __name__}\nbody\n"
        "__class__ = make(title, bases, members, **keywords)\nreturn __class__"
    )
    body = _MemberNames().visit(gast.Module(copy.deepcopy(node.body), [])).body
    parameters = {part: f"<{part}>" for part in ("make", "bases", "keywords")}
    statements = syntax.template(
        text, node, members=_MEMBERS, body=body, title=gast.Constant(node.name, None), **parameters
    )
    builder = function_value(frame, syntax.function_node(node.name, [*parameters.values()], statements, node), evaluate)
    keys = [keyword.arg and gast.Constant(keyword.arg, None) for keyword in node.keywords]
    bases = evaluate(frame, gast.Tuple(node.bases, gast.Load()))
    keywords = evaluate(frame, gast.Dict(keys, [keyword.value for keyword in node.keywords]))
    return frame.call(builder, constant(language.make_class), bases, keywords)
