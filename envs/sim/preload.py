"""Importing this sets up numba's compiler, so that workers which fork afterwards share its memory."""

import numba

numba.njit(lambda: None)()
