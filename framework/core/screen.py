"""Drawing with pygame on a machine that has no screen."""

import os


def has_screen() -> bool:
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def default_to_offscreen() -> None:
    """SDL would first complain of Wayland, and once MetaDrive has loaded OpenGL it would insist on X11."""
    if not has_screen():
        os.environ.setdefault("SDL_VIDEODRIVER", "offscreen")
