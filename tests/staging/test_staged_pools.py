"""Objects that are made, linked and changed in loops and recursions."""

import copy
import heapq
import math
from collections import defaultdict, deque
from dataclasses import dataclass, field

import numpy as np
from cpython_oracle import ramp, same, wave


@same((np.array([0, 1, 0, 2] * 5),), (np.array([3, 0]),))
def test_lists_in_a_list_start_empty(keys):
    bins = [[] for _ in range(keys.max() + 1)]
    for i in range(len(keys)):
        bins[keys[i]].append(i)
    return max(len(each) for each in bins), bins[0][-1], bins


@same((wave(12),))
def test_lists_in_a_dict_start_empty(x):
    cells = defaultdict(list)
    for i, value in enumerate(x):
        cells[int(value)].append((i, value))
    return sum(value * i for key in range(-1, 5) for i, value in cells.get(key, [])), dict(cells)


@dataclass
class Link:
    value: float
    rest: "Link | None" = None


@same((wave(9),), (wave(1),), (wave(0),))
def test_a_linked_list_is_built_changed_and_reversed(x):
    head = None
    for value in x:
        head = Link(value, head)
    link = head
    while link.rest is not None:
        link.rest.value += 0.5 * link.value
        link = link.rest
    previous = None
    while head:
        head.rest, previous, head = previous, head, head.rest
    return previous, previous is link


@dataclass
class Node:
    key: float
    left: "Node | None" = None
    right: "Node | None" = None
    count: int = 1


def insert(node, key):
    if node is None:
        return Node(key)
    if key < node.key:
        node.left = insert(node.left, key)
    elif key > node.key:
        node.right = insert(node.right, key)
    else:
        node.count += 1
    return node


def height(node):
    return 0 if node is None else 1 + max(height(node.left), height(node.right))


def tree_of(keys):
    root = None
    for key in keys:
        root = insert(root, key)
    return root


@same((wave(20).round(),), (wave(0),))
def test_a_search_tree_is_built_by_recursion(x):
    root = tree_of(x)
    return height(root), root


@same((wave(20),))
def test_a_search_tree_is_built_and_walked_by_loops(x):
    root = Node(x[0])
    for key in x[1:]:
        node = root
        while True:
            side = "left" if key < node.key else "right"
            if getattr(node, side) is None:
                setattr(node, side, Node(key))
                break
            node = getattr(node, side)
    ordered, stack, node = [], [], root
    while stack or node:
        if node:
            stack.append(node)
            node = node.left
        else:
            node = stack.pop()
            ordered.append(node.key)
            node = node.right
    return ordered


@same((tree_of(wave(40).tolist()), 0.1), (tree_of([1.0]), 0.5), (tree_of(wave(9).tolist()), float(wave(9)[4])))
def test_a_callers_tree_is_changed_in_place(root, key):
    return insert(root, key) is root, height(root)


class Member:
    def __init__(self, weight):
        self.parent, self.weight = self, weight

    def find(self):
        member = self
        while member.parent is not member:
            member.parent = member.parent.parent
            member = member.parent
        return member


@same((wave(12), np.array([[0, 3], [3, 5], [5, 0], [7, 8], [11, 8]])))
def test_sets_are_united(weights, edges):
    members = [Member(weight) for weight in weights]
    for i, j in edges:
        a, b = members[i].find(), members[j].find()
        if a is not b:
            b.parent = a
            a.weight += b.weight
    return [each.find().weight for each in members], members.index(members[8].find())


@dataclass(eq=False)
class Vertex:
    edges: list = field(default_factory=list)
    distance: float = math.inf

    def __lt__(self, other):
        return self.distance < other.distance


@same((abs(wave(30)), 9))
def test_shortest_paths_in_a_graph_of_objects(lengths, count):
    vertices = [Vertex() for _ in range(count)]
    for k, length in enumerate(lengths):
        vertices[k % count].edges.append((vertices[(k * k + 1) % count], length))
    vertices[0].distance = 0.0
    heap = [(0.0, vertices[0])]
    while heap:
        distance, vertex = heapq.heappop(heap)
        for other, length in vertex.edges:
            if distance + length < other.distance:
                other.distance = distance + length
                heapq.heappush(heap, (other.distance, other))
    queue, hops = deque([vertices[0]]), 0
    vertices[0].level = 0
    while queue:
        vertex = queue.popleft()
        for other, _ in vertex.edges:
            if not hasattr(other, "level"):
                other.level = hops = vertex.level + 1
                queue.append(other)
    return [each.distance for each in vertices], hops


@dataclass
class Prey:
    energy: float
    name: str = "hare"

    def step(self, world):
        self.energy += 0.4
        if self.energy > 3:
            self.energy /= 2
            world.append(Prey(self.energy, "leveret"))


@dataclass
class Hunter:
    energy: float
    last_meal: "Prey | None" = None

    def step(self, world):
        self.energy -= 0.5
        meal = min((each for each in world if isinstance(each, Prey)), key=lambda each: each.energy, default=None)
        if meal is not None and self.energy < 1:
            self.energy, self.last_meal = self.energy + meal.energy, meal
            world.remove(meal)


def live(world, steps):
    for _ in range(steps):
        for agent in list(world):
            agent.step(world)
        world.sort(key=lambda each: each.energy)
    return world[0]


def world_of(x):
    return [Prey(value) if value > 0 else Hunter(-value) for value in x]


@same((wave(9), 4))
def test_agents_of_two_classes_are_born_and_die(x, steps):
    world = world_of(x)
    live(world, steps)
    return world


@same((world_of(wave(50).tolist()), 3), (world_of(wave(5).tolist()), 3))
def test_a_callers_agents_are_born_and_die(world, steps):
    return live(world, steps) is world[0]


@dataclass
class Body:
    position: np.ndarray
    velocity: np.ndarray


def orbit(bodies, steps):
    for _ in range(steps):
        for body in bodies:
            for other in bodies:
                if other is not body:
                    body.velocity += 0.01 * (other.position - body.position)
        for body in bodies:
            body.position = body.position + 0.1 * body.velocity
    return np.array([body.position for body in bodies])


@same((wave(12, 2), 2))
def test_bodies_hold_arrays(x, steps):
    bodies = [Body(row.copy(), np.zeros(2)) for row in x]
    return orbit(bodies, steps), bodies[3]


@same((wave(7, 2), wave(7, 2), 2))
def test_bodies_hold_rows_of_the_arguments(x, v, steps):
    bodies = []
    while len(bodies) < len(x):
        bodies.append(Body(x[len(bodies)], v[len(bodies)]))
    return orbit(bodies, steps)


@same(([Body(row.copy(), row * 2) for row in wave(33, 3)], 1))
def test_a_callers_bodies_hold_arrays(bodies, steps):
    first = bodies[0].position, bodies[0].velocity
    return orbit(bodies, steps), first, first[1] is bodies[0].velocity


@same((wave(5, 2),))
def test_one_array_is_held_by_every_object(x):
    still = np.zeros(2)
    bodies = []
    while len(bodies) < len(x):
        bodies.append(Body(x[len(bodies)] * 2, still))
    orbit(bodies, 1)
    return still, bodies[1].velocity is bodies[2].velocity


@dataclass
class Sum:
    terms: list

    def value(self, x):
        return sum(term.value(x) for term in self.terms)


@dataclass
class Apply:
    function: object
    argument: object

    def value(self, x):
        return self.function(self.argument.value(x))


@dataclass
class Scaled:
    factor: float

    def value(self, x):
        return self.factor * x


def formula(factors):
    tree = Scaled(1.0)
    for k, factor in enumerate(factors):
        tree = Sum([tree, Scaled(factor)]) if factor > 0 else Apply(math.sin if k % 2 else math.tanh, tree)
    return tree


@same((wave(15), 0.3))
def test_an_expression_tree_has_several_classes(factors, x):
    return formula(factors).value(x)


@same((formula(wave(25).tolist()), 0.3))
def test_a_callers_expression_tree(tree, x):
    return tree.value(x)


@same(([[1, 2], [], [0], [3, 3, 1], []],), ([[], []],))
def test_a_callers_adjacency_lists_grow(neighbours):
    for i in range(len(neighbours)):
        for j in neighbours[i][:]:
            if i not in neighbours[j]:
                neighbours[j].append(i)
    return neighbours[1]


@same((wave(12), 3))
def test_every_method_of_an_inner_list(x, count):
    rows = [[] for _ in range(count)]
    for i, value in enumerate(x):
        rows[i % count].insert(i // 4, value)
    rows[0].sort(reverse=True)
    rows[1] += rows[2][1:] + [0, None]
    rows[1].reverse()
    del rows[2][0]
    rows[2].remove(rows[2][1])
    rows.append(rows[0])
    taken = rows[-1].pop(0), rows[0].pop(), rows[1].pop(2)
    rows[2] *= 2
    return rows, taken, rows[0] is rows[-1], rows[1] == rows[2], np.array(rows[2]), copy.copy(rows[0]), 2 * rows[0]


@same(([np.full(2, float(k)) for k in range(12)],), ([np.ones(2)] * 2 + [np.zeros(2)] * 7,))
def test_arrays_in_a_list_are_told_apart(arrays):
    return sum(a @ b for a in arrays for b in arrays if a is not b)


@same((ramp(4), 1))
def test_a_list_holds_one_instance_twice(x, k):
    links = []
    while len(links) < len(x):
        links.append(Link(x[len(links)]))
    links.append(links[k])
    links[-1].value = 9.0
    return links, links[k] is links[-1]
