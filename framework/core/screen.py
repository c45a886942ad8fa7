"""Drawing with pygame on a machine that has no screen."""

import os


def has_screen() -> bool:
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def default_to_offscreen() -> None:
    """Make SDL draw offscreen if there is no display, unless the user has chosen a video driver.

    Otherwise SDL complains of Wayland, and insists on X11 once MetaDrive has loaded OpenGL.
    """
    if not has_screen():
        os.environ.setdefault("SDL_VIDEODRIVER", "offscreen")
