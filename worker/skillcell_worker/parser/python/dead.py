"""Code that never runs in an imported module: the `__main__` block, and what serves only it."""

import ast
from collections import Counter
from collections.abc import Collection, Iterable

from skillcell_worker.parser.python.modules import FUNCTIONS, main_test


def _mentions(nodes: Iterable[ast.AST]) -> Counter[str]:
    return Counter(each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))


class Dead:
    """What the top level of a module can lose when it is not run as a script."""

    def __init__(self, tree: ast.Module, keep: Collection[str] | None) -> None:
        """`keep` names the functions that are used from outside. None: any may be."""
        self.functions: set[str] = set()
        self.names: set[str] = set()
        """The names that only dead code mentions."""
        blocks = [node for node in tree.body if type(node) is ast.If and main_test(node.test) is False]
        if not blocks:
            return
        functions = {
            node.name: node for node in tree.body if isinstance(node, FUNCTIONS) and not node.decorator_list
        }
        live = _mentions(tree.body)
        pending = [_mentions(node for block in blocks for node in block.body)]
        while pending:
            for name, count in pending.pop().items():
                live[name] -= count
                if live[name] == 0:
                    self.names.add(name)
                    if name in functions and keep is not None and name not in keep:
                        self.functions.add(name)
                        pending.append(_mentions([functions[name]]))


def command_line(tree: ast.Module) -> set[str]:
    """The functions that make up a script's command line, and so are not tools."""
    dead = Dead(tree, ()).functions
    return {
        node.name
        for node in tree.body
        if isinstance(node, FUNCTIONS)
        and node.name in dead
        and (node.name == "main" or _mentions([node]).keys() & {"argparse", "ArgumentParser"})
    }
