"""Random functions of nested control flow over the names a to d. They call `step` and `choose`, which may raise."""

NAMES = "abcd"


def random_function(rng, like_autograph=False):
    """With `like_autograph`, only what AutoGraph's builder supports and gets right."""

    def name():
        return rng.choice(NAMES)

    def block(depth, in_loop, jumps=True):
        return ["    " + line for _ in range(rng.randint(1, 3)) for line in statement(depth, in_loop, jumps)]

    def simple(in_loop, jumps):
        choices = [f"{name()} = step()", f"{name()} = step()", f"{name()} = step({name()})", f"{name()} += step()"]
        choices += [f"step(choose() and ({name()} := step()))", rng.choice([f"del {name()}", "pass"])]
        if jumps and rng.random() < 0.4:
            choices = [f"return {name()}", "raise Failure"] + ["break", "continue"] * 2 * in_loop
        elif not like_autograph and rng.random() < 0.1:
            choices = [f"later.append(lambda: {name()})", f"step(sum(k + {name()} for k in items()))"]
        return [rng.choice(choices)]

    def statement(depth, in_loop, jumps):
        def clause(head, loop=in_loop, may_jump=jumps):
            return [head, *block(depth - 1, loop, may_jump)]

        def perhaps(head):
            return clause(head) if rng.random() < 0.4 else []

        match rng.choice(["simple"] * 5 + ["if", "while", "for", "try", "try", "other"] * (depth > 0)):
            case "if":
                return clause("if choose():") + perhaps("else:")
            case "while":
                return clause("while choose():", True) + perhaps("else:")
            case "for":
                return clause(f"for {name()} in items():", True) + perhaps("else:")
            case "try":
                cleanup = perhaps("finally:")
                if cleanup and like_autograph:
                    cleanup.append("pass")  # AutoGraph mixes up the ends of a branch and of a `finally` that ends it.
                if cleanup and rng.random() < 0.5:
                    return clause("try:") + cleanup
                if like_autograph:
                    # AutoGraph lets a caught `raise` skip its handler, and a jump in a handler skip the `finally`.
                    body = [line.replace("raise Failure", "pass") for line in clause("try:")]
                    return body + clause("except Failure:", may_jump=jumps and not cleanup) + cleanup
                handler = rng.choice(["except Failure:", "except NameError:", f"except Exception as {name()}:"])
                return clause("try:") + clause(handler) + perhaps("else:") + cleanup
            case "other" if like_autograph or rng.random() < 0.5:
                return clause(f"with manager() as {name()}:")
            case "other":
                cases = clause(f"case [{name()}] if choose():") + clause(rng.choice(["case []:", f"case {name()}:"]))
                return ["match items():", *("    " + line for line in cases)]
        return simple(in_loop, jumps)

    return "\n".join(["def f(a, b):", *block(3, False), *block(2, False)])
