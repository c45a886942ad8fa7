"""The names under which a memory's state travels: beside frames, as a column, and in a network's input."""

# [sequence, state]: the state before each sequence. While acting, each row is a sequence of its own.
STATE_KEY = "recurrent state"
# [sequence, step]: whether an episode starts at that step. Sequences of one step go without it.
IS_FIRST_KEY = "is first step"
