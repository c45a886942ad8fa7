"""Where a video goes: an MP4 or GIF file, or a window."""

import contextlib
import itertools
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from framework.core.errors import RunError

_MAX_GIF_FRAMES_PER_SECOND = 50  # browsers slow a faster GIF down
_LAST_FRAME_CENTISECONDS = 100  # before a GIF loops or a window closes, time to read the outcome


def write_video(frames: Iterable[Image.Image], frames_per_second: float, path: Path) -> None:
    """Write an MP4 or a GIF, by the path's suffix. No more than a few frames are ever held in memory."""
    if path.suffix.lower() == ".mp4":
        _encode(frames, frames_per_second, path, "-pix_fmt", "yuv420p", "-crf", "18", "-preset", "veryfast")
        return
    # A GIF's palette must be known before its first frame, so the video is kept losslessly in between.
    with tempfile.TemporaryDirectory() as folder:
        lossless, palette = Path(folder) / "lossless.mkv", Path(folder) / "palette.png"
        _encode(
            frames, frames_per_second, lossless, "-vcodec", "libx264rgb", "-crf", "0", "-preset", "ultrafast"
        )
        _ffmpeg("-i", lossless, "-vf", "palettegen", palette)
        filters = (
            f"[0]fps={min(frames_per_second, _MAX_GIF_FRAMES_PER_SECOND)}[v];[v][1]paletteuse=dither=none"
        )
        _ffmpeg(
            "-i", lossless, "-i", palette, "-lavfi", filters, "-final_delay", _LAST_FRAME_CENTISECONDS, path
        )


def show_window(frames: Iterable[Image.Image], frames_per_second: float, title: str) -> None:
    """Show the frames in a window until they end, or the user closes it or presses Escape."""
    import pygame

    clock = pygame.time.Clock()
    try:
        for frame in frames:
            if not (window := pygame.display.get_surface()):
                pygame.display.set_caption(title)
                window = pygame.display.set_mode(frame.size)
            window.blit(pygame.image.frombytes(frame.tobytes(), frame.size, "RGB"), (0, 0))
            clock.tick(frames_per_second)
            pygame.display.flip()
            if pygame.event.get(pygame.QUIT) or pygame.key.get_pressed()[pygame.K_ESCAPE]:
                return
        pygame.time.wait(10 * _LAST_FRAME_CENTISECONDS)
    except pygame.error as error:
        raise RunError(f"cannot open a window: {error}. Give --record_file to write a video.") from None
    finally:
        pygame.quit()


def _encode(frames: Iterable[Image.Image], frames_per_second: float, path: Path, *options: str) -> None:
    first = next(frames := iter(frames))
    source = "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{first.width}x{first.height}"
    raw = (frame.tobytes() for frame in itertools.chain([first], frames))
    _ffmpeg(*source, "-r", frames_per_second, "-i", "-", *options, path, feed=raw)


def _ffmpeg(*arguments: object, feed: Iterable[bytes] = ()) -> None:
    import imageio_ffmpeg  # only here, so that a machine can train without its 68 MB

    # Without the prefix, ffmpeg would read a name with a colon as a protocol.
    words = [f"file:{each}" if isinstance(each, Path) else str(each) for each in arguments]
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error", *words]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdin
        with contextlib.suppress(BrokenPipeError):  # its own message says why
            ffmpeg.stdin.writelines(feed)
        complaint = ffmpeg.communicate()[1].decode(errors="replace").strip()
    if ffmpeg.returncode:
        raise RunError(f"ffmpeg could not write the video: {complaint}")
