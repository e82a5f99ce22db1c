"""Every single mutation of a Python source.

Each function in `MUTATIONS` is given a node of the syntax tree, and yields the nodes that could replace it.
"""

import ast
import copy
from typing import NamedTuple

OPERATOR_SWAPS = {
    ast.Add: [ast.Sub, ast.Mult],
    ast.Sub: [ast.Add, ast.Mult],
    ast.Mult: [ast.Div, ast.Add],
    ast.Div: [ast.Mult, ast.FloorDiv],
    ast.FloorDiv: [ast.Div, ast.Mult],
    ast.BitAnd: [ast.BitOr, ast.BitXor],
    ast.BitOr: [ast.BitAnd, ast.BitXor],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
}
COMPARISONS = [ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq]
OPPOSITE_TESTS = {ast.Is: ast.IsNot, ast.IsNot: ast.Is, ast.In: ast.NotIn, ast.NotIn: ast.In}
FUNCTION_PAIRS = [("min", "max"), ("minimum", "maximum"), ("argmin", "argmax"), ("any", "all")]
OPPOSITE_FUNCTIONS = dict(FUNCTION_PAIRS) | {second: first for first, second in FUNCTION_PAIRS}
# Two local names are siblings if one of these exchanges turns one into the other, such as x1 and y1.
SIBLING_PARTS = [
    ("x", "y"),
    ("1", "2"),
    ("w", "h"),
    ("_a", "_b"),
    ("width", "height"),
    ("left", "top"),
    ("right", "bottom"),
    ("conf", "iou"),
]
STEPS = (1, -1)
DESCRIPTION_WIDTH = 70


class Mutant(NamedTuple):
    description: str
    source: str


def mutants(source):
    """Every distinct source that is one mutation away from `source`."""
    tree = ast.parse(source)
    seen = {ast.unparse(tree)}
    found = []
    for node, replacement in replacements(tree):
        mutated = source_with(tree, node, replacement)
        if mutated not in seen:
            seen.add(mutated)
            found.append(Mutant(describe(node, replacement), mutated))
    return found


def replacements(tree):
    """Pairs of a node in the body of a function and what to put in its place. Signatures are left alone."""
    for function in tree.body:
        if not isinstance(function, ast.FunctionDef):
            continue
        local_names = names_bound_in(function)
        statements = [node for node in ast.walk(function) if isinstance(node, ast.stmt) and node is not function]
        for statement in sorted(statements, key=lambda node: node.lineno):
            for node in own_nodes(statement):
                for mutation in MUTATIONS:
                    yield from ((node, replacement) for replacement in mutation(node))
            yield from swap_names(statement, local_names)


def own_nodes(node):
    """`node` and all that is in it, apart from nested statements such as the body of a loop."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield from own_nodes(child)


def source_with(tree, node, replacement):
    # deepcopy takes its second argument as copies already made, so it puts `replacement` where `node` was.
    return ast.unparse(copy.deepcopy(tree, {id(node): replacement}))


def describe(node, replacement):
    return f"line {node.lineno}, column {node.col_offset + 1}: `{excerpt(node)}` -> `{excerpt(replacement)}`"


def excerpt(node):
    line = ast.unparse(node).splitlines()[0]
    return line if len(line) <= DESCRIPTION_WIDTH else line[:DESCRIPTION_WIDTH] + "..."


def changed(node, **fields):
    """A copy of `node` with other values in some of its fields."""
    result = copy.copy(node)
    vars(result).update(fields)
    return result


def swap_operator(node):
    if isinstance(node, ast.BinOp | ast.BoolOp | ast.AugAssign):
        for operator in OPERATOR_SWAPS.get(type(node.op), []):
            yield changed(node, op=operator())


def swap_comparison(node):
    if isinstance(node, ast.Compare):
        for place, old in enumerate(map(type, node.ops)):
            for new in COMPARISONS if old in COMPARISONS else [OPPOSITE_TESTS[old]]:
                yield changed(node, ops=[*node.ops[:place], new(), *node.ops[place + 1 :]])


def drop_unary_operator(node):
    """`not`, `~` or a minus sign is left out."""
    if isinstance(node, ast.UnaryOp):
        yield node.operand


def swap_function(node):
    if isinstance(node, ast.Name) and node.id in OPPOSITE_FUNCTIONS:
        yield changed(node, id=OPPOSITE_FUNCTIONS[node.id])
    if isinstance(node, ast.Attribute) and node.attr in OPPOSITE_FUNCTIONS:
        yield changed(node, attr=OPPOSITE_FUNCTIONS[node.attr])


def change_constant(node):
    if not isinstance(node, ast.Constant):
        return
    if isinstance(node.value, bool):
        yield ast.Constant(not node.value)
    elif isinstance(node.value, int | float):
        yield from (ast.Constant(node.value + step) for step in STEPS)


def off_by_one(node):
    """A variable plus 1 and minus 1. Constants are left to `change_constant`."""
    if isinstance(node, ast.Name):
        yield from (ast.BinOp(node, operator(), ast.Constant(1)) for operator in (ast.Add, ast.Sub))


def change_slice(node):
    """A bound is left out or is off by one. Where there was none, the first or last item is lost."""
    if not isinstance(node, ast.Slice):
        return
    for field, one_short in ("lower", 1), ("upper", -1):
        bound = getattr(node, field)
        others = [ast.Constant(one_short)] if bound is None else [None, *off_by_one(bound)]
        yield from (changed(node, **{field: other}) for other in others)


def change_index(node):
    if not isinstance(node, ast.Subscript):
        return
    indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    for place, index in enumerate(indices):
        for other in off_by_one(index):
            others = [*indices[:place], other, *indices[place + 1 :]]
            yield changed(node, slice=changed(node.slice, elts=others) if len(others) > 1 else other)


def negate_condition(node):
    if isinstance(node, ast.If | ast.IfExp | ast.While):
        yield changed(node, test=ast.UnaryOp(ast.Not(), node.test))


def swap_break_and_continue(node):
    if isinstance(node, ast.Break):
        yield ast.Continue()
    if isinstance(node, ast.Continue):
        yield ast.Break()


def drop_statement(node):
    if isinstance(node, ast.stmt):
        yield ast.Pass()


MUTATIONS = [
    swap_operator,
    swap_comparison,
    drop_unary_operator,
    swap_function,
    change_constant,
    change_slice,
    change_index,
    negate_condition,
    swap_break_and_continue,
    drop_statement,
]


def swap_names(statement, local_names):
    """Pairs of a local name that `statement` reads, and a sibling name or another local of the statement."""
    names = [node for node in own_nodes(statement) if isinstance(node, ast.Name) and node.id in local_names]
    in_statement = {node.id for node in names}
    for node in names:
        if isinstance(node.ctx, ast.Load):
            others = in_statement | (siblings(node.id) & local_names)
            yield from ((node, changed(node, id=other)) for other in sorted(others))


def siblings(name):
    return {name.replace(old, new) for pair in SIBLING_PARTS for old, new in (pair, pair[::-1])}


def names_bound_in(function):
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    assigned = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    return assigned | {argument.arg for argument in function.args.args}
