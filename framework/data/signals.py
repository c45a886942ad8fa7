"""The names of the signals that a step can carry beside its reward, in `Rollout.signals`.

An algorithm lists those that it learns from in `Needs.signals`. A name that is not here is a key of the
environment's `info`, which holds one number at each step.
"""

COST = "cost"  # info['cost'], or 0 where a step has none

# Among many agents, whether the row held one when the step began. A step without one means nothing, and no
# episode spans it. An algorithm that lists this promises to leave such steps out. A single agent gives none.
PRESENT = "agent is present"
# With that, from a batched simulator: whether an episode ends there that the run's metrics leave out.
UNLOGGED = "episode is not logged"

# A teacher's advice on the observation before the step. `explore` finds it among its input too.
TEACHER_ACTION = "teacher_action"  # its greedy action, or that of a dataset
TEACHER_POLICY = "teacher_policy"  # its distribution, if the student's head is of the same family
TEACHER_VALUE = "teacher_value"  # in unscaled rewards, if it has a trained value
TEACHER_FEATURES = "teacher_features"  # its encoder's output, if the student asks for that
ADVICE = (TEACHER_ACTION, TEACHER_POLICY, TEACHER_VALUE, TEACHER_FEATURES)

# A recurrent policy's state, which is among a network's input too: there it is [sequence, state].
STATE_KEY = "recurrent state"  # before the step, and zeros at an episode's start
NEXT_STATE_KEY = "next recurrent state"  # after the step, and not yet cleared where the episode ended
IS_FIRST_KEY = "is first step"  # whether an episode starts there. Sequences of one step go without it.
