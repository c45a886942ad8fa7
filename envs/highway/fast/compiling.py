"""The decorators under which numba compiles highway-env's physics, and the refusal of what it lacks."""

from numba.extending import register_jitable

from envs.compiling import Function, cached_compiler
from framework.core.errors import UserError

# For what Python calls. Without fastmath, lanes that are equally near stay so, and the same one is chosen.
entry_point = cached_compiler(error_model="numpy")


def kernel(function: Function) -> Function:
    """Let compiled code call a function that allocates nothing. From Python it stays a plain function."""
    return register_jitable(_nrt=False, no_cfunc_wrapper=True, error_model="numpy")(function)


def unsupported(what: str) -> UserError:
    return UserError(
        f"the compiled stepping cannot follow {what}. Set suite_highway.load.stock_stepping = True, with "
        "the prefix training/ if the conf has it so.",
        "suite_highway.load.stock_stepping",
    )
