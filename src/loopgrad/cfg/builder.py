"""Grows a control-flow graph from nodes that arrive in source order. It knows nothing of Python's syntax.

The methods and the readable state have the names and the meaning of AutoGraph's `GraphBuilder`.

- The *leaves* are the nodes that the next node will follow.
- A *jump* is a node that goes elsewhere than to the next one: an exit (`break`, `return`), a continue, or an error.
- A *section* is a stretch of nodes that jumps or branches refer to. Any hashable key names it.
- A jump's *guards* are the finally sections that it passes through on its way, innermost first. A finally section is in
  the graph once, so every way into it is joined to every way out.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from loopgrad.cfg.graph import Graph, Node


class Subgraph(NamedTuple):
    """Where a finally section starts and ends, as far as that is known yet."""

    entry: Node | None
    ends: set[Node] | None


class GraphBuilder:
    """Add nodes and sections in source order, then call `build`."""

    def __init__(self, parent_ast_node: Hashable) -> None:
        self.parent = parent_ast_node
        self.reset()

    def reset(self) -> None:
        """Forget everything but `parent`."""
        self.head: Node | None = None
        self.leaves: set[Node] = set()
        self.node_index: dict[Hashable, Node] = {}
        self.forward_edges: set[tuple[Node, Node]] = set()
        self.errors: set[Node] = set()

        # The statements that are open now, and those that were open when each node was added.
        self.active_stmts: set[Hashable] = set()
        self.owners: dict[Node, frozenset[Hashable]] = {}

        # By open section: the jumps that wait for it to close, and the node that a loop goes back to.
        self.exits: dict[Hashable, set[Node]] = {}
        self.continues: dict[Hashable, set[Node]] = {}
        self.raises: dict[Hashable, list[Node]] = {}
        self.section_entry: dict[Hashable, Node] = {}

        # By open cond section: the leaves at the fork, and those at the end of each finished branch.
        self.cond_entry: dict[Hashable, set[Node]] = {}
        self.cond_leaves: dict[Hashable, list[set[Node]]] = {}

        # The guards of each jump that is not wired yet, and the finally sections that they name.
        self.finally_sections: dict[Node, Sequence[Hashable]] = {}
        self.finally_section_subgraphs: dict[Hashable, Subgraph] = {}
        self.finally_section_has_direct_flow: dict[Hashable, bool] = {}
        self.pending_finally_sections: set[Hashable] = set()

        # The except or finally sections that catch for each open try section and for each node, and their first nodes.
        self._open_catchers: list[tuple[Hashable, ...]] = []
        self._catchers: dict[Node, tuple[Hashable, ...]] = {}
        self._catcher_entry: dict[Hashable, Node] = {}
        self._pending_catchers: list[Hashable] = []

    # Nodes

    def add_ordinary_node(self, ast_node: Hashable) -> Node:
        """Add a node that follows the leaves and becomes the only leaf."""
        if ast_node in self.node_index:
            raise ValueError(f"{self.node_index[ast_node]!r} is in the graph already")
        node = self.node_index[ast_node] = Node(ast_node)
        self.owners[node] = frozenset(self.active_stmts)
        self.head = self.head or node
        self._connect(self.leaves, node)
        self.leaves = {node}
        if self._open_catchers:
            self._catchers[node] = self._open_catchers[-1]
        while self._pending_catchers:
            self._catcher_entry[self._pending_catchers.pop()] = node
        while self.pending_finally_sections:
            self.finally_section_subgraphs[self.pending_finally_sections.pop()] = Subgraph(node, None)
        return node

    def add_exit_node(self, ast_node: Hashable, section_id: Hashable, guards: Sequence[Hashable]) -> Node:
        """Add a jump to whatever follows a section that `enter_section` opened."""
        _require_open(section_id, self.exits, "enter_section")
        return self._add_jump(ast_node, guards, self.exits[section_id])

    def add_continue_node(self, ast_node: Hashable, section_id: Hashable, guards: Sequence[Hashable]) -> Node:
        """Add a jump back to the entry of a loop section."""
        _require_open(section_id, self.continues, "enter_loop_section")
        return self._add_jump(ast_node, guards, self.continues[section_id])

    def add_error_node(self, ast_node: Hashable, guards: Sequence[Hashable]) -> Node:
        """Add a jump out of the whole graph."""
        return self._add_jump(ast_node, guards, self.errors)

    def connect_raise_node(self, node: Node, except_guards: Iterable[Hashable]) -> None:
        """Let an error node also lead to each of these except sections, which come later."""
        for section_id in except_guards:
            self.raises.setdefault(section_id, []).append(node)

    # Statements

    def begin_statement(self, stmt: Hashable) -> None:
        """The nodes up to `end_statement` belong to `stmt`, which becomes a key of `stmt_prev` and `stmt_next`."""
        self.active_stmts.add(stmt)

    def end_statement(self, stmt: Hashable) -> None:
        _require_open(stmt, self.active_stmts, "begin_statement")
        self.active_stmts.remove(stmt)

    # Sections

    def enter_section(self, section_id: Hashable) -> None:
        """Open a section that exit nodes can leave."""
        _require_new(section_id, self.exits)
        self.exits[section_id] = set()

    def exit_section(self, section_id: Hashable) -> None:
        _require_open(section_id, self.exits, "enter_section")
        self.leaves = self.leaves | self._through_guards(self.exits.pop(section_id))

    def enter_loop_section(self, section_id: Hashable, entry_node: Hashable) -> None:
        """Open a loop with the node that decides whether it goes round."""
        _require_new(section_id, self.continues)
        self.section_entry[section_id] = self.add_ordinary_node(entry_node)
        self.continues[section_id] = set()

    def exit_loop_section(self, section_id: Hashable) -> None:
        """Send the leaves and the continues back to the loop's entry, which becomes the only leaf."""
        _require_open(section_id, self.continues, "enter_loop_section")
        entry = self.section_entry.pop(section_id)
        self._connect(self.leaves | self._through_guards(self.continues.pop(section_id)), entry)
        self.leaves = {entry}

    def enter_cond_section(self, section_id: Hashable) -> None:
        """Open a choice. It forks at the first `new_cond_branch`."""
        _require_new(section_id, self.cond_leaves)
        self.cond_leaves[section_id] = []

    def new_cond_branch(self, section_id: Hashable) -> None:
        _require_open(section_id, self.cond_leaves, "enter_cond_section")
        if section_id in self.cond_entry:
            self.cond_leaves[section_id].append(self.leaves)
        self.leaves = set(self.cond_entry.setdefault(section_id, self.leaves))

    def exit_cond_section(self, section_id: Hashable) -> None:
        """Join the branches."""
        _require_open(section_id, self.cond_leaves, "enter_cond_section")
        self.cond_entry.pop(section_id, None)
        self.leaves = self.leaves.union(*self.cond_leaves.pop(section_id))

    def enter_try_section(self, catchers: Iterable[Hashable]) -> None:
        """Until `exit_try_section`, a node that fails goes to these except or finally sections, which come later."""
        self._open_catchers.append(tuple(catchers))

    def exit_try_section(self) -> None:
        self._open_catchers.pop()

    def enter_except_section(self, section_id: Hashable) -> None:
        """Start a handler: the next node also follows the error nodes that were connected to it."""
        self.leaves = self.leaves.union(self.raises.pop(section_id, ()))
        self._pending_catchers.append(section_id)

    def enter_finally_section(self, section_id: Hashable) -> None:
        """Open a section that the jumps which name it as a guard pass through."""
        _require_new(section_id, self.finally_section_has_direct_flow)
        self.finally_section_subgraphs[section_id] = Subgraph(None, None)
        self.finally_section_has_direct_flow[section_id] = bool(self.leaves)
        self.pending_finally_sections.add(section_id)
        self._pending_catchers.append(section_id)

    def exit_finally_section(self, section_id: Hashable) -> None:
        """Close a finally section. If only jumps lead into it, it does not lead to the next node."""
        _require_open(section_id, self.finally_section_has_direct_flow, "enter_finally_section")
        if section_id in self.pending_finally_sections:
            raise ValueError(f"the finally section {section_id!r} has no node")
        entry = self.finally_section_subgraphs[section_id].entry
        self.finally_section_subgraphs[section_id] = Subgraph(entry, self.leaves)
        self.leaves = set(self.leaves) if self.finally_section_has_direct_flow.pop(section_id) else set()

    def build(self) -> Graph:
        """Give the graph, and reset the builder."""
        exits = self.leaves | self._through_guards(self.errors)
        self._link_nodes()
        stmt_prev, stmt_next = self._statement_edges()
        graph = Graph(
            self.parent, self.head, frozenset(exits), frozenset(self.errors), self.node_index, stmt_prev, stmt_next
        )
        self.reset()
        return graph

    def _connect(self, sources: Iterable[Node], target: Node) -> None:
        for source in sources:
            self.forward_edges.add((source, target))

    def _add_jump(self, ast_node: Hashable, guards: Sequence[Hashable], waiting: set[Node]) -> Node:
        # The guards come later in the source, so the jump is wired only when its section closes.
        node = self.add_ordinary_node(ast_node)
        self.leaves = set()
        self.finally_sections[node] = guards
        waiting.add(node)
        return node

    def _through_guards(self, jumps: Iterable[Node]) -> set[Node]:
        """Wire each jump through its finally sections, and give the nodes at which they come out."""
        arrivals: set[Node] = set()
        for jump in jumps:
            reached = {jump}
            for guard in self.finally_sections.pop(jump):
                entry, ends = self.finally_section_subgraphs.get(guard, (None, None))
                if entry is None or ends is None:
                    raise ValueError(f"{jump!r} is guarded by {guard!r}, which is not a finished finally section")
                self._connect(reached, entry)
                reached = ends
            arrivals |= reached
        return arrivals

    def _link_nodes(self) -> None:
        following: dict[Node, list[Node]] = {node: [] for node in self.owners}
        preceding: dict[Node, list[Node]] = {node: [] for node in self.owners}
        for source, target in self.forward_edges:
            following[source].append(target)
            preceding[target].append(source)
        for node in self.owners:
            node.next, node.prev = frozenset(following[node]), frozenset(preceding[node])
        for node, catchers in self._catchers.items():
            node.on_error = frozenset(self._catcher_entry[catcher] for catcher in catchers)

    def _statement_edges(self) -> tuple[dict[Hashable, frozenset[Node]], dict[Hashable, frozenset[Node]]]:
        statements: frozenset[Hashable] = frozenset().union(*self.owners.values())
        before: dict[Hashable, set[Node]] = {stmt: set() for stmt in statements}
        after: dict[Hashable, set[Node]] = {stmt: set() for stmt in statements}
        for source, target in self.forward_edges:
            for stmt in self.owners[source] ^ self.owners[target]:
                if stmt in self.owners[source]:
                    after[stmt].add(target)
                else:
                    before[stmt].add(source)
        return {s: frozenset(before[s]) for s in statements}, {s: frozenset(after[s]) for s in statements}


def _require_open(key: Hashable, open_keys: Iterable[Hashable], opener: str) -> None:
    if key not in open_keys:
        raise ValueError(f"{key!r} is not open: call {opener} first")


def _require_new(key: Hashable, open_keys: Iterable[Hashable]) -> None:
    if key in open_keys:
        raise ValueError(f"the section {key!r} is open already")
